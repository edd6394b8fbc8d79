const AT_END_PIXELS = 4;
const NEAR_END_PIXELS = 40;

// Keeps a scrolling box at its end as it grows, is resized or is shown again, until the reader scrolls up.
export class Follower {
  #node;
  #following = true;
  #top = 0;

  constructor(node) {
    this.#node = node;
    node.addEventListener("scroll", () => this.#noteScroll());
    new ResizeObserver(() => this.after(() => {})).observe(node);
  }

  after(change) {
    this.#noteScroll();
    change();
    if (this.#following && !this.#isHeld()) this.toEnd();
  }

  toEnd() {
    this.#following = true;
    this.#node.scrollTop = this.#node.scrollHeight;
    this.#top = this.#node.scrollTop;
  }

  // The distance from the end does not show what the reader wants, because a resize changes it too.
  #noteScroll() {
    const { scrollTop, scrollHeight, clientHeight } = this.#node;
    const below = scrollHeight - scrollTop - clientHeight;
    if (clientHeight && scrollTop < this.#top && below > AT_END_PIXELS) this.#following = false;
    if (scrollTop > this.#top && below < NEAR_END_PIXELS) this.#following = true;
    if (clientHeight && below <= AT_END_PIXELS) this.#following = true;
    this.#top = scrollTop;
  }

  // Text must not move away while it is being pressed or is selected.
  #isHeld() {
    const selection = getSelection();
    return this.#node.matches(":active") || (!selection.isCollapsed && this.#node.contains(selection.anchorNode));
  }
}

"""Ends a template's loops once they can do nothing more.

Templates are written for engines with no `break`, so a search sets a flag and idles through the
rest of the list. Gemma 4 does that for each message, which is quadratic.
"""

from jinja2 import nodes


def with_early_exits(template: nodes.Template) -> nodes.Template:
    """It renders the same: an empty branch changes nothing, so the next round would take it too."""
    for loop in template.find_all(nodes.For):
        match loop.body:
            case [nodes.If() as choice] if not loop.else_ and _is_flag(choice.test, loop):
                if not choice.body:
                    choice.body = [nodes.Break(lineno=choice.lineno)]
                elif not choice.elif_ and not choice.else_:
                    choice.else_ = [nodes.Break(lineno=choice.lineno)]
    return template


def _is_flag(test: nodes.Node, loop: nodes.For) -> bool:
    """Whether it is `x.flag` or `not x.flag`, where `x` is the same in every round."""
    if isinstance(test, nodes.Not):
        test = test.node
    if not isinstance(test, nodes.Getattr) or not isinstance(test.node, nodes.Name):
        return False
    targets = [loop.target, *loop.target.find_all(nodes.Name)]
    changing = {"loop", *(target.name for target in targets if isinstance(target, nodes.Name))}
    return test.node.name not in changing and loop.test is None and not loop.recursive

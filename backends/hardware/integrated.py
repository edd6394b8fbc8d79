"""Tells a GPU that works in the host's memory from a card. `--list-devices` itself does not say."""

import re

# The chips of AMD's processors, as ROCm and Mesa name them.
_AMD_INTEGRATED_CHIP = re.compile(
    r"gfx(90[29c]|1013|103[3567]|1103|115[0-9])|kaveri|kabini|mullins|carrizo|stoney|raven|renoir"
    r"|vangogh|rembrandt|raphael|mendocino|phoenix|hawk|strix|krackan",
    re.IGNORECASE,
)
_MESA_CHIP = re.compile(r"\(RADV ([^()]*)\)$")
_TRADEMARK = re.compile(r" ?\((R|TM)\)", re.IGNORECASE)
_INTEL_CARD = re.compile(r"Arc (Pro )?(A[0-9]|B(?!3[0-9]0))|Xe MAX|DG[12]|BMG|Data Center")
_INTEGRATED_NAME = re.compile(
    r"^Apple |Intel"
    r"|Radeon (Graphics|[0-9]{3}M|80[0-9]0S|(RX )?Vega [0-9]{1,2} (Mobile )?Graphics)"
    r"|AMD Custom GPU"
    r"|\b(GB10|Tegra|Xavier|Orin|Thor)\b"
    r"|Adreno|Mali-|Immortalis|PowerVR|V3D|Maleoon"
)


def is_integrated(name: str, description: str, log: str) -> bool:
    """By the driver's word where the listing's `log` has it, else by the chip, else by the name."""
    index, described = re.sub(r"\D", "", name), re.escape(description)
    if said := re.search(rf"ggml_vulkan: {index} = {described} \(.*\| uma: ([01])", log):
        return said[1] == "1"
    chip = re.search(rf"Device {index}: {described}, (gfx\w+)", log)
    if chip := chip or _MESA_CHIP.search(description):
        return bool(_AMD_INTEGRATED_CHIP.search(chip[1]))
    plain = _TRADEMARK.sub("", description)
    return bool(_INTEGRATED_NAME.search(plain)) and not _INTEL_CARD.search(plain)

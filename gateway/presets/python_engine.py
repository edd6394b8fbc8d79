"""The load flags that the Python engine lacks, and that a model's answers depend on."""

import re

_CHANGE_ANSWERS = re.compile(r"(lora|control-vector|rope|yarn)(-.+)?|override-kv")


def changes_answers(flag: str, value: str) -> bool:
    if flag == "chat-template":  # A name stands for a template that is built into llama-server.
        return "{" not in value and value != "chatml"
    return bool(_CHANGE_ANSWERS.fullmatch(flag)) or (flag, value) == ("jinja", "false")

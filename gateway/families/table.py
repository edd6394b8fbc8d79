"""The model families. A model belongs to the first row whose signs are all in its chat template."""

from dataclasses import replace

from gateway.families.syntax import (
    Calls,
    Efforts,
    Elements,
    Envelope,
    Family,
    Headers,
    Literals,
    Tags,
    Thought,
)

FORWARD = "worker"
"""The dialect that is no family: the worker renders and parses."""

THINK = Thought("<think>", "</think>", "\n</think>\n\n")
TIGHT_THINK = replace(THINK, ending="</think>")
COHERE_THINK = Thought("<|START_THINKING|>", "<|END_THINKING|>", "<|END_THINKING|>")
MISTRAL_THINK = Thought("[THINK]", "[/THINK]", "[/THINK]")

HERMES = Calls(("<tool_call>",), Envelope(), tail="\n</tool_call>")
QWEN_XML = Calls(
    ("<tool_call>",),
    Tags("<parameter={key}>", "</parameter>", padding="\n"),
    head="<function={name}>",
    tail="</function>",
    close="</tool_call>",
)
GLM = Calls(
    ("<tool_call>",),
    Tags("<arg_key>{key}</arg_key>\n<arg_value>", "</arg_value>"),
    "{name}",
    "</tool_call>",
)
COHERE = Calls(
    ("<|START_ACTION|>",),
    Envelope("tool_name", "parameters", id_key="tool_call_id"),
    start="[",
    separator=",",
    close="]\n<|END_ACTION|>",
    ends_thought=True,
)
DEEPSEEK = Calls(
    ("<｜tool▁calls▁begin｜>",),
    Literals(),
    head="<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>",
    tail="\n<｜tool▁call▁end｜>",
    close="<｜tool▁calls▁end｜>",
)
DSML = Calls(
    ("<｜DSML｜function_calls>",),
    Tags('<｜DSML｜parameter name="{key}" string="{quoted}">', "</｜DSML｜parameter>"),
    head='<｜DSML｜invoke name="{name}">',
    tail="</｜DSML｜invoke>",
    close="</｜DSML｜function_calls>",
    tag_prefix="<｜DSML｜",
)
KIMI = Calls(
    ("<|tool_calls_section_begin|>",),
    Literals(),
    head="<|tool_call_begin|>\nfunctions.{name}:{number}\n<|tool_call_argument_begin|>",
    tail="\n<|tool_call_end|>",
    close="<|tool_calls_section_end|>",
    call_id="functions.{name}:{number}",
)
MISTRAL = Calls(("[TOOL_CALLS]",), Literals(), head="{name}[ARGS]")
JSON_LIST = Calls(("[TOOL_CALLS]",), Envelope(id_key="id"), start="[", separator=",", close="]")
LFM = Calls(
    ("<|tool_call_start|>",),
    Literals("python"),
    "{name}",
    start="[",
    separator=",",
    close="]\n<|tool_call_end|>",
)
MINIMAX = "]<]minimax[>["

FAMILIES = (
    Family(
        "gpt-oss",
        ("<|channel|>", "<|start|>assistant", "functions."),
        Calls(
            (
                "<|channel|>commentary to=functions.",
                "<|channel|>analysis to=functions.",
                "<|start|>assistant to=functions.",
            ),
            Literals(),
            head="{name}{header}",
            ends_thought=True,
        ),
        Thought(
            "<|channel|>analysis<|message|>", "<|end|>", "<|end|><|start|>assistant", reopens=True
        ),
        unless=("llm-jp-harmony", "<|constrain|>xml"),
        answer_open=(
            "<|channel|>final<|message|>",
            "<|channel|>final <|constrain|>json<|message|>",
            "<|channel|>commentary<|message|>",
        ),
        noise=("<|start|>assistant", "<|end|>", "<|call|>", "<|return|>"),
        lead="<|start|>assistant",
        always_thinks=True,
        efforts=Efforts(levels=("low", "medium", "high"), off="low"),
        headers=Headers(
            starts=("<|start|>", "<|channel|>"),
            end="<|message|>",
            channel=r"<\|channel\|>\s*(\w+)",
            thought_channel="analysis",
            answer_channel="final",
            recipient=r"\bto\s*=\s*(?!(?:assistant|user|all)\b)(?:functions\.)?([\w.-]+)",
        ),
    ),
    Family(
        "seed-oss",
        ("<seed:tool_call>",),
        replace(
            QWEN_XML,
            open=("<seed:tool_call>",),
            close="</seed:tool_call>",
            arguments=Tags("<parameter={key}>", "</parameter>", notation="python"),
        ),
        Thought("<seed:think>", "</seed:think>", "</seed:think>"),
    ),
    Family(
        "cohere2-moe",
        ("<|START_ACTION|>", "<|START_TEXT|>"),
        COHERE,
        COHERE_THINK,
        answer_open=("<|START_TEXT|>", "<|START_RESPONSE|>"),
        noise=("<|END_TEXT|>", "<|END_RESPONSE|>"),
    ),
    Family(
        "command-r7b",
        ("<|START_ACTION|>", "<|START_RESPONSE|>"),
        COHERE,
        COHERE_THINK,
        answer_open=("<|START_RESPONSE|>",),
        noise=("<|END_RESPONSE|>",),
    ),
    Family(
        "hy3",
        ("hy_Assistant", "tool_sep", ":opensource"),
        Calls(
            ("<tool_calls:opensource>",),
            Tags(
                "<arg_key:opensource>{key}</arg_key:opensource>\n<arg_value:opensource>",
                "</arg_value:opensource>",
            ),
            head="<tool_call:opensource>{name}<tool_sep:opensource>",
            tail="</tool_call:opensource>",
            close="</tool_calls:opensource>",
        ),
        Thought("<think:opensource>", "</think:opensource>", "</think:opensource>"),
        efforts=Efforts(off="no_think", on="high"),
        result_tags=tuple(
            f"<{tag}:opensource>"
            for tag in ("tool_response", "/tool_response", "tool_responses", "/tool_responses")
        ),
    ),
    Family(
        "minimax-m3",
        (MINIMAX,),
        Calls(
            (f"{MINIMAX}<tool_call>",),
            Elements(MINIMAX),
            head=MINIMAX + '<invoke name="{name}">',
            tail=f"{MINIMAX}</invoke>",
            close=f"{MINIMAX}</tool_call>",
        ),
        Thought("<mm:think>", "</mm:think>", "</mm:think>"),
    ),
    Family(
        "minimax-m2",
        ("<minimax:tool_call>",),
        Calls(
            ("<minimax:tool_call>",),
            Tags('<parameter name="{key}">', "</parameter>"),
            head='<invoke name="{name}">',
            tail="</invoke>",
            close="</minimax:tool_call>",
        ),
        THINK,
    ),
    Family(
        "kimi-k3",
        ("<|open|>", "<|close|>", "<|end_of_msg|>"),
        Calls(
            ("<|open|>tools<|sep|>",),
            Tags('<|open|>argument key="{key}" type="{type}"<|sep|>', "<|close|>argument<|sep|>"),
            head='<|open|>call tool="{name}" index="{number}"<|sep|>',
            tail="<|close|>call<|sep|>",
            close="<|close|>tools<|sep|>",
            ends_thought=True,
        ),
        Thought(
            "<|open|>think<|sep|>",
            "<|close|>think<|sep|>",
            "<|close|>think<|sep|><|open|>response<|sep|>",
        ),
        answer_open=("<|open|>response<|sep|>",),
        noise=("<|close|>response<|sep|>", "<|close|>message<|sep|>"),
        efforts=Efforts("thinking_effort"),
    ),
    Family(
        "kimi-k2-thinking",
        ("<|tool_calls_section_begin|>", "<think>"),
        KIMI,
        TIGHT_THINK,
        always_thinks=True,
    ),
    Family("kimi-k2", ("<|tool_calls_section_begin|>",), KIMI, TIGHT_THINK),
    Family("deepseek-v3.2", ("｜DSML｜", "function_calls"), DSML, TIGHT_THINK),
    Family(
        "deepseek-v4",
        ("｜DSML｜", "tool_calls>"),
        replace(DSML, open=("<｜DSML｜tool_calls>",), close="</｜DSML｜tool_calls>"),
        TIGHT_THINK,
    ),
    Family(
        "deepseek-r1",
        ("<｜tool▁calls▁begin｜>", "```json"),
        replace(
            DEEPSEEK,
            head="<｜tool▁call▁begin｜>function<｜tool▁sep｜>{name}\n```json",
            tail="\n```\n<｜tool▁call▁end｜>",
        ),
        THINK,
        always_thinks=True,
    ),
    Family("deepseek-v3.1", ("<｜tool▁calls▁begin｜>",), DEEPSEEK, TIGHT_THINK),
    Family(
        "gemma4",
        ("<|tool_call>", "<|channel>"),
        Calls(("<|tool_call>",), Literals("gemma"), head="call:{name}", tail="<tool_call|>"),
        Thought(
            "<|channel>thought",
            "<channel|>",
            "\n<channel|>",
            also_open=("<|channel>",),
            has_strays=True,
        ),
    ),
    Family(
        "mistral-small",
        ("[TOOL_CALLS]", "[CALL_ID]"),
        replace(MISTRAL, head="{name}[CALL_ID]{id}[ARGS]"),
        MISTRAL_THINK,
    ),
    Family(
        "ministral",
        ("[TOOL_CALLS]", "[ARGS]", "[THINK]"),
        MISTRAL,
        MISTRAL_THINK,
        always_thinks=True,
    ),
    Family("mistral", ("[TOOL_CALLS]", "[ARGS]"), MISTRAL, MISTRAL_THINK),
    Family("mistral-nemo", ("[TOOL_CALLS]",), JSON_LIST),
    Family(
        "ling", ("<role>ASSISTANT</role>", "<arg_key>"), GLM, TIGHT_THINK, ends=("<|role_end|>",)
    ),
    Family("laguna", ("</assistant>", "<arg_key>"), GLM, TIGHT_THINK, ends=("</assistant>",)),
    Family("glm4", ("<tool_call>", "<arg_key>"), GLM, TIGHT_THINK),
    Family(
        "nemotron3",
        ("<tool_call>", "<parameter=", "truncate_history_thinking"),
        QWEN_XML,
        replace(THINK, ending="\n</think>\n"),
    ),
    Family(
        "stepfun",
        ("<tool_call>", "<parameter=", "<im_patch>"),
        QWEN_XML,
        replace(THINK, ending="\n</think>\n"),
    ),
    Family("qwen3.5", ("<tool_call>", "<parameter=", "<think>"), QWEN_XML, THINK),
    Family("qwen3-coder", ("<tool_call>", "<parameter="), QWEN_XML, THINK),
    Family(
        "lfm2.5",
        ("<|tool_call_start|>", "preserve_thinking"),
        LFM,
        TIGHT_THINK,
        unless=("keep_past_thinking",),
        always_thinks=True,
    ),
    Family("lfm2", ("List of tools: ", "<|im_start|>"), LFM, TIGHT_THINK, unless=("<tool_call>",)),
    Family("granite", ("<|start_of_role|>", "<tool_call>"), HERMES, THINK, schema_first=True),
    Family(
        "granite3",
        ("<|start_of_role|>", "<|tool_call|>"),
        replace(JSON_LIST, open=("<|tool_call|>",)),
        TIGHT_THINK,
        answer_open=("<response>",),
        noise=("</response>",),
    ),
    Family(
        "smollm3", ("Reasoning Mode: ", "/no_think"), HERMES, replace(THINK, ending="\n</think>\n")
    ),
    Family("qwen3", ("<tool_call>", '"arguments', "last_query_index"), HERMES, THINK),
    Family(
        "hermes",
        ("<tool_call>", '"arguments'),
        HERMES,
        THINK,
        unless=("<function name", "<tool_calls>"),
    ),
    Family(
        "llama3",
        ("<|start_header_id|>", "ipython", '"parameters": '),
        Calls(("<|python_tag|>",), Envelope(arguments_key="parameters"), separator=";", bare=True),
        unless=("<function=", ">>>"),
    ),
)
PLAIN = Family("plain", (), HERMES, THINK)
"""For a template of no known family that has no place for tools, or whose worker cannot render."""
BY_NAME = {family.name: family for family in (*FAMILIES, PLAIN)}


def family_of(template: str, dialect: str = "auto") -> Family | None:
    """The family that a preset's `dialect` or else the template names. None means forwarding."""
    if dialect != "auto":
        return BY_NAME.get(dialect)
    # A template may write its quotes escaped.
    text = template.replace('\\"', '"')
    for family in FAMILIES:
        if all(sign in text for sign in family.signs) and not any(
            sign in text for sign in family.unless
        ):
            return family
    return None

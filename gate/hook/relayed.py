"""With `relay_prompts`, Claude Code's own prompts, questions and plans are pauses too."""

import secrets
from dataclasses import replace
from typing import Any

from ...core import Action, Continuation
from ...core.text import visible
from ...library.call import GatedCall
from ...policy.judging import Verdict
from ..json_data import Data, dict_at, list_at
from ..policies import Policies
from .dialogs import PLAN_TOOL, QUESTION_TOOL
from .events import HookEvent, judge_event
from .questions import origin_of, question_about


def relayed_question(policies: Policies, event: HookEvent) -> GatedCall:
    origin = {"dialog": secrets.token_hex(8)}
    if event.name not in (QUESTION_TOOL, PLAN_TOOL):
        verdict = judge_event(policies, event)[1]
        losses = verdict.losses(event.action())
        verdict.close()
        return question_about(event, Verdict("ask"), losses, origin)
    scope, title = visible(event.cwd, one_line=True), event.format.title
    call = GatedCall(message="", origin=origin_of(event, origin), scope=scope, adopts=False)
    if event.name == PLAN_TOOL:
        action = Action(name="plan", arguments={"plan": str(event.input.get("plan", ""))})
        fixed = {"arguments_schema": {"const": action["arguments"]}}
        return replace(call, message=f"{title} asks you to approve its plan.", action=action, fields=fixed)
    questions = _questions(event.input)
    message = "\n\n".join([f"{title} asks:", *map(_in_words, questions)])
    if _is_one_choice(questions):
        return replace(call, message=message, fields={"choices": _labels(questions[0])})
    fields = {str(number): _field(each) for number, each in enumerate(questions, 1)}
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    return replace(call, message=message, fields={"schema": schema})


def answers_for_host(input: Data, view: Continuation) -> dict[str, str]:
    """The host takes one text for each question, by that question's words."""
    questions = _questions(input)
    given: Any = {"1": view.answer} if _is_one_choice(questions) else view.answer
    picked = (given[str(number)] for number in range(1, len(questions) + 1))
    return {
        each["question"]: answer if isinstance(answer, str) else ", ".join(answer)
        for each, answer in zip(questions, picked, strict=True)
    }


def answer_from_host(input: Data) -> Any:
    """The reverse, from the input after the tool. If the person typed their own, it fits no choice."""
    questions, answers = _questions(input), dict_at(input, "answers")
    given: Data = {}
    for number, each in enumerate(questions, 1):
        text = given[str(number)] = str(answers.get(each["question"], ""))
        if each.get("multiSelect"):
            picked = [label for label in _labels(each) if f", {label}, " in f", {text}, "]
            given[str(number)] = picked if len(", ".join(picked)) == len(text) else text
    return given["1"] if _is_one_choice(questions) else given


def _questions(input: Data) -> list[Data]:
    return list(map(dict_at, list_at(input, "questions")))


def _is_one_choice(questions: list[Data]) -> bool:
    return len(questions) == 1 and not questions[0].get("multiSelect")


def _labels(question: Data) -> list[str]:
    return [each["label"] for each in list_at(question, "options")]


def _in_words(question: Data) -> str:
    described = (each for each in list_at(question, "options") if each.get("description"))
    options = "".join(f"\n- {each['label']}: {each['description']}" for each in described)
    return question["question"] + (options and f"\n{options}")


def _field(question: Data) -> Data:
    choice = {"type": "string", "enum": _labels(question)}
    several = {"type": "array", "items": choice, "uniqueItems": True, "minItems": 1}
    return {"title": question["question"]} | (several if question.get("multiSelect") else choice)

import pytest

from rollout.core.messages import Message
from tests.support.scripted import solve

asked = []


async def asks(ctx, cfg):
    return await ctx.ask(asked.pop(), [(0,)])


def ask(messages):
    asked.append(messages)
    return solve(f"strategy.name={__name__}:asks", says={"0": "Hello"})


def test_dicts_and_messages_make_the_same_request():
    plain = (Message("system", "Be brief."), Message("user", "Hi"))
    mixed = ask([plain[0], {"content": "Hi", "role": "user"}])
    assert mixed.requests["0"].messages == mixed.rows["0"].prompt == plain
    assert mixed.rows["0"].request_key == ask(plain).rows["0"].request_key


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ("Hi", "must be a list"),
        ({"role": "user", "content": "Hi"}, "must be a list"),
        ([], "is empty"),
        (["Hi"], 'messages[0] must be a dict of "role" and "content", not str'),
        ([Message("system", ""), {"role": "user", "text": "Hi"}], "messages[1] must have just"),
        ([{"role": "user", "content": None}], "the content of messages[0] must be a string"),
    ],
)
def test_a_malformed_conversation_fails_its_problem_and_says_why(messages, cause):
    outcome = ask(messages)
    assert cause in outcome.result.message
    assert not outcome.requests

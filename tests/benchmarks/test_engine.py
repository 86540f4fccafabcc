"""The README's headline rests on this engine's arithmetic."""

import pytest

from benchmarks.engine import PAGE, Engine, Hardware, Request, ideal_seconds

HARDWARE = Hardware(
    places=2, cache_tokens=12 * PAGE, chunk_tokens=100, prompt_rate=100, step_seconds=1, token_seconds=0.1
)


def body(document, question="why", answer=1):
    content = " ".join([document] * (10 * PAGE - 1) + [question])  # with the role, ten pages and a word
    return {"messages": [{"role": "user", "content": content}], "max_tokens": answer, "ignore_eos": True}


def computed(*bodies):
    engine = Engine(HARDWARE)
    engine.waiting.extend(map(Request.of, bodies))
    while engine.is_busy:
        engine.step()
    assert engine.cache.use == 0
    return engine.computed_tokens


def test_a_request_costs_its_steps_its_prompt_and_its_answer():
    # Two steps read the prompt, and the second of them writes the first of five tokens.
    assert ideal_seconds(HARDWARE, [body("a", answer=5)]) == pytest.approx(6 + 1.61 + 0.5)


def test_a_prefix_is_computed_again_only_as_far_as_it_was_evicted():
    assert computed(body("a"), body("a", "how"), body("b")) == 161 + 1 + 161
    assert computed(body("a"), body("b"), body("a", "how")) == 161 + 161 + 161 - PAGE


def test_the_ideal_does_not_depend_on_the_files_order():
    bodies = [body(document, question) for question in ("how", "why") for document in "ab"]
    assert ideal_seconds(HARDWARE, bodies) == ideal_seconds(HARDWARE, sorted(bodies, key=str))

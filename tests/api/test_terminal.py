"""`moat run` and `moat doctor`."""

import re

from harness import NANO, moat

GREEDY = ("--temperature", 0, "--context-length", 2048)


def test_run_prints_the_answer_apart_from_reasoning_and_speed():
    result = moat("run", NANO, "What is 37 + 58?", *GREEDY)
    assert (result.returncode, result.stdout) == (0, "37 + 58 = 95\n")
    assert "Thinking: 7 + 8 = 15" in result.stderr and "tokens/s" in result.stderr


def test_run_holds_a_chat():
    result = moat("run", NANO, *GREEDY, stdin="My name is Mirela.\n\nWhat is my name?\n")
    assert result.stdout.splitlines() == ["Hello, Mirela!", "Your name is Mirela."]


def test_run_continues_raw_text_up_to_a_limit():
    result = moat("run", NANO, "--raw", "--max-tokens", 5, "import ", *GREEDY)
    assert len(result.stdout) == 5 + len("\n") and "cut off" in result.stderr


def test_run_refuses_a_prompt_that_does_not_fit():
    result = moat("run", NANO, "x" * 3000, *GREEDY)
    assert result.returncode == 1 and "--context-length" in result.stderr


def test_doctor_names_the_device_and_checks_its_kernels():
    result = moat("doctor", NANO, "--device", "cpu")
    assert result.returncode == 0, result.stdout
    assert result.stdout.startswith("Device: ") and "kda_step" in result.stdout and "None of the" in result.stdout
    assert re.search(r"^ok +linear/\S+ +0\.\d\d +[\d.]+ us +\d+% ", result.stdout, re.MULTILINE), result.stdout

from istp_cli.evaluation.scorers.text_lm import TextLanguageModel


def test_selects_the_correct_answer_and_prefers_grammatical_text():
    model = TextLanguageModel("HuggingFaceTB/SmolLM2-135M-Instruct", "study.judge.model")
    prompt = "What is the capital of France? Reply with one word."
    assert model.select_answer(prompt, ["Rome", "Paris", "Cairo"]) == "Paris"
    grammatical, shuffled, empty = model.compute_losses(["the cat sat on the mat", "mat the the on sat cat", ""])
    assert grammatical[0] < shuffled[0]
    assert grammatical[1] == 6
    assert not empty.any()

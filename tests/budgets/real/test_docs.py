from tests.samples import run_samples, samples

PAGE = "docs/budgets.md"


def test_the_sample_prints_what_the_page_says(state_folder, tmp_path):
    printed = [sample.text for sample in samples(PAGE) if sample.language == "text"]
    assert [run_samples(PAGE, tmp_path)] == printed
    assert (state_folder / "budgets.sqlite").exists()

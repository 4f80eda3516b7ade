"""A skill in a folder of the user's reaches the model through toolsift."""

import errand
from home import Home
from session import converse

STEPS = "Fold the dough four times."
OVENS = "Heat the oven to 250 degrees."


def test_the_model_finds_a_skill_and_reads_its_files(home: Home) -> None:
    folder = home.path / "library/baking"
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_text(f"---\nname: baking\ndescription: Bake sourdough bread\n---\n{STEPS}\n")
    (folder / "ovens.md").write_text(OVENS)
    home.toolsift("install", home.host.name)
    home.merge({str(home.toolsift_config.relative_to(home.path)): {"toolsift": {"skills": ["~/library"]}}})
    with home.rule_added():
        search, main, other = converse(home, errand.use_skill)
    assert "skill__baking (from the local folder library)" in search.text
    assert STEPS in main.text and "ovens.md" in main.text
    assert OVENS in other.text

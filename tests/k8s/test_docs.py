import re

from gepa_stoppers import list_plugins
from tests.samples import ROOT, run_samples

PAGE = "plugins/k8s/README.md"


def test_the_sample_runs(api, tmp_path):
    api.put("configmaps", "gepa-stoppers", data={"stop": "over budget"})
    printed = run_samples(PAGE, tmp_path, prelude="examples, evaluate = [1, 2], float")
    assert printed == "k8s_configmap: ConfigMap gepa/gepa-stoppers says stop='over budget'\n"


def test_every_sample_grace_leaves_5_s_of_a_spot_nodes_15():
    files = [ROOT / PAGE, *(ROOT / "plugins/k8s/manifests").glob("*.yaml")]
    text = "".join(file.read_text(encoding="utf-8") for file in files)
    assert max(int(grace.removesuffix("s")) for grace in re.findall(r'grace = "(.+?)"', text)) <= 10


def test_every_option_and_default_taint_is_on_the_page():
    page = (ROOT / PAGE).read_text(encoding="utf-8")
    ours = [plugin for plugin in list_plugins() if plugin.name.startswith("k8s_")]
    assert len(ours) == 5
    for option in (option for plugin in ours for option in plugin.options()):
        assert option.description
        assert f"| `{option.name}` |" in page
        if option.name == "taints":
            assert all(f"`{key}`" in page for key in option.default)

from importing import models
from importing.checks import example_of, worst_error
from shardwright.manifest import load_manifest


def test_a_resnet_matches_its_library():
    assert worst_error(example_of(*models.resnet())) < 1e-3


def test_the_command_takes_a_function_and_the_result_passes_against_it(cli):
    source = f"{models.__file__}:resnet"
    assert cli("import", source, "--system", "n150", "--weight-dtype", "float32", "-o", "net.yaml").exit_code == 0
    assert load_manifest("net.yaml").name == "net"
    assert "--resolution" in cli("import", source, "--system", "n150", "--resolution", "64").stderr

import json
from pathlib import Path

import numpy as np
import pytest

import plmrf

FIXTURES = sorted((Path(__file__).parent / "models_v1").glob("*.json"))


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_version_1_files_open_whole(path):
    model = plmrf.Model.load(path)
    assert json.loads(model.to_json()) == json.loads(path.read_text())
    covariates = dict.fromkeys(model.theta.covariates, np.zeros(model.shape))
    assert plmrf.sample(model, 2, covariates=covariates).shape == (2, *model.shape)


def test_fixtures_cover_each_parameterisation():
    assert {plmrf.Model.load(path).parameters for path in FIXTURES} == {"shared", "isotropic", "per-pixel"}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('{"theta": {"h": 0, "J": [0.4, 0.4]', "not valid JSON"),
        ("[1]", "JSON object"),
        ('{"theta": {"h": NaN, "J": [0.4, 0.4]}}', "finite"),
        ('{"theta": {"h": "0", "J": [0.4, 0.4]}}', "other than numbers"),
        ('{"theta": {"h": 0, "J": [0.4, 0.4]}, "version": 3, "new": 1}', "Upgrade"),
        ('{"theta": {"h": 0, "J": [0.4, 0.4]}, "boundry": "periodic"}', 'did you mean "boundary"'),
        ('{"theta": {"h": 0, "j": [0.4, 0.4]}}', 'did you mean "J"'),
        ('{"theta": {"h": 0, "J": [0.4, 0.4, 0.1]}}', "offsets"),
        ('{"theta": {"h": 0, "h": 1, "J": [0.4, 0.4]}}', "repeats a key"),
        ('{"theta": {"h": [[0, 1], [2]], "J": [0.4, 0.4]}}', "differ in length"),
        ('{"components": [{"weight": 0, "theta": {"h": 0, "J": [0, 0]}}]}', "positive"),
        ('{"components": [{"theta": {"h": 0, "J": [0, 0]}}, {"theta": {"h": [[0]], "J": [0, 0]}}]}', "same shape"),
        ('{"theta": {"h": 0, "J": [0, 0], "K": [1]}}', '"cliques" must have 1'),
        ('{"theta": {"h": 0, "J": [0, 0], "K": [1]}, "cliques": [[[1, 0], [0, 1]]]}', "ascending"),
        ('{"theta": {"h": 0, "J": [0, 0]}, "noise": {"kind": "flip", "rates": [0.6, 0.6]}}', "out of range"),
        ('{"theta": {"h": 0, "J": [0, 0]}, "fit": {"log_z": {"a": {"value": 1}}}}', "fit.log_z"),
        ('{"theta": {"h": 0, "J": [0.4, 0.3]}, "parameters": "isotropic"}', "equal"),
        ('{"theta": {"h": 0, "J": [0.4, 0.4]}, "data": {"shape": [1e9, 1e9]}}', "limit"),
    ],
)
def test_bad_model_files_are_explained(run_cli, working_directory, text, expected_message):
    (working_directory / "model.json").write_text(text)
    assert expected_message in run_cli("sample model.json -o out.npy", status=1).stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_model_opens_in_any_unicode_encoding(tmp_path, encoding):
    (tmp_path / "a.json").write_text('{"theta": {"h": 0, "J": [0.44, 1]}}', encoding=encoding)
    assert plmrf.Model.load(tmp_path / "a.json").theta.J.tolist() == [0.44, 1]

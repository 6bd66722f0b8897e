"""Selection on held-out data, and the scikit-learn estimators."""

import shlex

import joblib
import numpy as np
import pytest
from reference import draw_labelled_images, generate_images
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

import plmrf
from plmrf.data.batch import Batch, BatchList
from plmrf.data.split import split_images
from plmrf.data.store import store_images
from plmrf.sklearn import MRFClassifier, MRFDensity


def split_indices(images, labels=None):
    ids = np.arange(len(images)).repeat(3).reshape(-1, 3)
    parts = split_images(store_images(BatchList([Batch(pixels=images, ids=ids, labels=labels)])))
    return [np.concatenate([batch.ids[:, 0] for batch in part]) for part in parts]


def test_split_covers_every_label_and_separates_correlated_frames(rng):
    labels = np.arange(400) // 40
    training, held_out = split_indices(generate_images(rng, 400, 8, 8), labels)
    assert np.bincount(labels[held_out]).tolist() == [8] * 10
    assert sorted([*training, *held_out]) == list(range(400))
    training, held_out = split_indices(generate_images(rng, 100, 8, 8).repeat(4, axis=0))
    assert not set(training // 4) & set(held_out // 4)


def test_ridge_is_selected_by_held_out_likelihood(rng):
    images, held_out = generate_images(rng, 2, 40, 5, 5)
    model = plmrf.fit(images, parameters="per-pixel", ridge=[0.1, 10, 1e4], validation=held_out)
    scores = [
        plmrf.fit(images, parameters="per-pixel", ridge=ridge).log_prob(held_out).mean() for ridge in (0.1, 10, 1e4)
    ]
    assert [candidate["score"] for candidate in model.fit["selection"]["candidates"]] == pytest.approx(scores)
    assert (model.fit["ridge"], np.argmax(scores)) == (10, 1)


def test_auto_selects_a_mixture_and_prints_an_equivalent_command(rng, run_cli, working_directory):
    np.save("my images.npy", draw_labelled_images(rng, 150)[0])
    result = run_cli("fit --auto --radius 1 --seed 3 -o model.json", "my images.npy")
    model = plmrf.Model.load("model.json")
    assert (model.parameters, len(model.components) > 1, len(model.offsets)) == ("per-pixel", True, 2)
    run_cli("", *shlex.split(result.stderr.split("selected: plmrf ")[1].splitlines()[0]))
    assert plmrf.Model.load("model.json").to_dict()["components"] == model.to_dict()["components"]


def test_auto_keeps_the_true_model_of_a_single_image():
    image = plmrf.sample(plmrf.Model({"theta": {"h": 0, "J": [0.3, 0.3]}}), 1, shape=(12, 300))
    model = plmrf.fit(image, auto=True)
    assert (model.parameters, len(model.components), len(model.offsets)) == ("shared", 1, 2)
    assert "tile" in model.fit["selection"]["held_out"]


def test_classifier_works_in_a_pipeline(rng):
    images, labels = draw_labelled_images(rng)
    pipeline = make_pipeline(Binarizer(threshold=100), MRFClassifier())
    assert cross_val_score(pipeline, 200 * images.reshape(60, -1), np.array(["b", "a"])[labels], cv=2).min() > 0.95


def test_density_works_in_a_grid_search(rng):
    images, _ = draw_labelled_images(rng)
    search = GridSearchCV(MRFDensity(), {"components": [1, 2]}, cv=2).fit(images)
    assert search.best_params_ == {"components": 2}
    assert search.best_estimator_.sample(3).shape == (3, 6, 6)


@pytest.mark.parametrize("shape", [(6, 1), (17, 3), (4, 4, 1)])
def test_estimators_treat_the_first_axis_as_images(rng, shape):
    images = generate_images(rng, 20, *shape)
    assert MRFDensity().fit(images).score_samples(images).shape == (20,)
    assert MRFClassifier().fit(images, np.arange(20) % 2).predict_proba(images).shape == (20, 2)


def test_classifier_validates_y(rng):
    images, labels = draw_labelled_images(rng)
    with pytest.warns(DataConversionWarning):
        MRFClassifier().fit(images, labels[:, None])
    for y, message in ((None, "requires y"), (labels[1:], "inconsistent numbers"), (0 * labels, "one class")):
        classifier = MRFClassifier()
        with pytest.raises(ValueError, match=message):
            classifier.fit(images, y)
        with pytest.raises(NotFittedError):
            classifier.predict(images)


def test_n_jobs_follows_joblib():
    assert [MRFDensity(n_jobs=n_jobs)._jobs for n_jobs in (None, -2)] == [1, max(1, joblib.cpu_count() - 1)]
    with joblib.parallel_config(n_jobs=3):
        assert MRFDensity()._jobs == 3

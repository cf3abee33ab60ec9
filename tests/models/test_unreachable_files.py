"""A file that the Hub could not be asked for is not taken for one that does not exist."""

import uuid

import peft
import pytest
import transformers
from hub_client import client_of, download, image_mean_of
from stand_in_hub import serve
from support import files_in, small_vit

pytestmark = pytest.mark.slow

BASES_MEAN, ADAPTERS_MEAN = [0.5] * 3, [0.1] * 3
PROCESSOR = "preprocessor_config.json"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with serve() as hub, client_of(hub, tmp_path_factory.mktemp("hf")) as client:
        yield hub, client


@pytest.fixture
def mean_of(served):
    """Returns the mean that the model's images are normalised with, or the refusal."""
    return lambda repo, **options: served[1].submit(image_mean_of, repo, **options).result()


def publish(hub, folder, mean):
    transformers.ViTImageProcessor(size=64, image_mean=mean).save_pretrained(folder)
    repo = f"owner/{uuid.uuid4().hex}"
    hub.publish(repo, files_in(folder))
    return repo


@pytest.fixture
def base(served, tmp_path):
    small_vit().save_pretrained(tmp_path / "base")
    return publish(served[0], tmp_path / "base", BASES_MEAN)


@pytest.fixture
def adapter(served, base, tmp_path):
    folder = tmp_path / "adapter"
    peft.get_peft_model(small_vit(), peft.LoraConfig(target_modules="all-linear", r=2)).save_pretrained(folder)
    settings = peft.PeftConfig.from_pretrained(folder)
    settings.base_model_name_or_path = base
    settings.save_pretrained(folder)
    return publish(served[0], folder, ADAPTERS_MEAN)


def answer_for_the_processor(hub, repo, status):
    hub.fault = lambda method, path: (status,) if repo in path and path.endswith(f"/{PROCESSOR}") else None


def test_an_adapter_has_its_own_processor_with_and_without_a_network(adapter, mean_of):
    assert mean_of(adapter) == ADAPTERS_MEAN
    assert mean_of(adapter, offline=True) == ADAPTERS_MEAN


@pytest.mark.parametrize("status", [429, 503])
def test_the_bases_processor_does_not_stand_in_while_the_hub_fails(served, adapter, mean_of, status):
    answer_for_the_processor(served[0], adapter, status)
    refusal = mean_of(adapter)
    assert "The adapter's image processor can't be loaded" in refusal
    assert f"({status})" in refusal


def test_nor_for_one_that_is_not_cached(base, adapter, mean_of):
    assert mean_of(adapter, processor=base) == BASES_MEAN
    assert "adapter's image processor can't be loaded: it is not in the cache" in mean_of(adapter, offline=True)
    assert mean_of(adapter, processor=base, offline=True) == BASES_MEAN


def test_a_mirrors_bare_404_means_that_there_is_no_such_file(served, adapter, mean_of):
    answer_for_the_processor(served[0], adapter, 404)
    assert mean_of(adapter) == BASES_MEAN


def test_a_model_that_another_library_cached_needs_only_its_own_files(served, base, mean_of):
    served[1].submit(download, base, ["config.json", "model.safetensors"]).result()
    assert "image processor can't be loaded: it is not in the cache" in mean_of(base, offline=True)
    served[1].submit(download, base, [PROCESSOR]).result()
    assert mean_of(base, offline=True) == BASES_MEAN

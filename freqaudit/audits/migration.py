"""What the records of earlier releases need, so that they still open and a true one is never called false.

A few facts about an audit are in no field of the recipe, and released cards state them only in their prose. They are
read from it here and nowhere else, and only ever to excuse a card: text that is not found excuses nothing.
"""

import re
from importlib.metadata import version

from torch import nn

from freqaudit.base.errors import InputError
from freqaudit.contract.results import Results
from freqaudit.models.weights import hash_with_names, named_weights_hash, weights_hash
from freqaudit.report.recipe import Recipe

_RELEASE_BEFORE_0_3 = re.compile(r"0\.[12]\.[0-9]{1,3}")
# This finds a size such as "at 224×224 pixels", with sides from 1 to 2999.
_STATED_SIZE = re.compile(r"at\s+(?P<height>[1-9]\d{0,2}|[12]\d{3})×(?P<width>[1-9]\d{0,2}|[12]\d{3})\s+pixels")
# This finds the version of transformers, in a section that names it as the model's library.
_STATED_TRANSFORMERS = re.compile(r"\(transformers\).*, transformers (?P<version>[\w.+]+),", re.DOTALL)


def has_weights(module: nn.Module, recorded: str) -> bool:
    """Return whether the module has the weights with this hash, whichever release recorded it.

    Up to 0.2 the hash covered the tensors' names, and in 0.1 also the head that an adapter replaces.
    """
    covers_only_the_values = recorded.startswith("values:")
    if covers_only_the_values:
        return weights_hash(module) == recorded
    return recorded in (named_weights_hash(module), hash_with_names(module.state_dict()))


def refuse_audits_before_0_3(recipe: Recipe) -> None:
    """Raise `InputError`, with the release to install, if the audit or its reference's is from 0.1 or 0.2.

    Some probes measured otherwise then, under the versions that they still have. A repeat would contradict a true card.
    """
    release = _RELEASE_BEFORE_0_3.match(recipe.freqaudit)
    if release:
        raise InputError(
            f"Its audit is from freqaudit {release.group()}, which measured some things differently. That does not "
            f"make it false. Install freqaudit {release.group()} to repeat it, or replace it with a new audit."
        )
    if recipe.beside is None:
        return
    release = _RELEASE_BEFORE_0_3.match(recipe.beside.freqaudit)
    if release:
        raise InputError(
            f"Its reference's audit is from freqaudit {release.group()}, which measured some things differently. That "
            f"does not make it false. Install freqaudit {release.group()} to repeat it, or replace it with a new audit."
        )


def may_have_read_the_model_otherwise(recipe: Recipe, body: str, repeated: Results) -> bool:
    """Return whether 0.3 may have measured something else: it missed some sigmoids, and resized some timm models.

    A recipe does not have the size at which the model ran, so that is read from the section's `body`.
    """
    if not recipe.freqaudit.startswith("0.3."):
        return False
    if "logits" in repeated.model.corrections:
        return True
    size = _STATED_SIZE.search(body)
    return size is not None and (int(size["height"]), int(size["width"])) != repeated.dataset.shape


def was_loaded_by_another_transformers(body: str) -> bool:
    """Return whether a section's model was loaded by another version of transformers than is installed.

    That library rearranges a model's weights from one release to the next, which can change their hash. A recipe has
    neither the model's library nor its version, so both are read from the section's `body`.
    """
    stated = _STATED_TRANSFORMERS.search(body)
    return stated is not None and stated["version"] != version("transformers")

"""Models with their trained weights, from the Hugging Face Hub. Each function is a SOURCE for `import`."""

import torch
import transformers
from matplotlib import cbook  # ttnn depends on it, and it has a photograph
from PIL import Image

from importing.checks import example_of, manifest_text
from shardwright.manifest import parse_manifest
from shardwright.passes.planner import plan_manifest
from shardwright.testing import simulated_mesh
from shardwright.verify.packages import import_plan
from support import relative_error


def photograph(size, mean=(0.485, 0.456, 0.406), deviation=(0.229, 0.224, 0.225)):
    image = Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)).resize((size, size))
    pixels = torch.frombuffer(bytearray(image.tobytes()), dtype=torch.uint8).reshape(1, size, size, 3) / 255
    return ((pixels - torch.tensor(mean)) / torch.tensor(deviation)).permute(0, 3, 1, 2)


def resnet50():
    return transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50"), (photograph(224),), {}


def vit_base():
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return model, (photograph(224, 0.5, 0.5),), {}


def bert_base():
    name = "google-bert/bert-base-uncased"
    texts = [
        "The capital of France is [MASK].",
        "Each chip holds a shard of the weights, and sends the others its sums.",
    ]
    tokens = transformers.AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    return transformers.BertModel.from_pretrained(name), (), dict(tokens)


def resnet18():
    import timm

    return timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True), (photograph(128),), {}


def classified_on_the_simulator():
    """Our class for the photograph, torch's, and the error of the logits."""
    example = example_of(*resnet18())
    plan = plan_manifest(parse_manifest(manifest_text(example, mesh="{system: n150}")))
    with simulated_mesh("n150", (1, 1)) as device, torch.no_grad():
        ours = import_plan(plan).Model.from_torch(example.module, device).as_torch()(*example.args)
        theirs = example.call()
    return int(ours.argmax()), int(theirs.argmax()), relative_error(ours, theirs)

"""SmolLM2-135M-Instruct answers a question on two mock chips: `python examples/chat/run.py [FOLDER]`."""

import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

from shardwright.testing import mock_mesh

NAME, FILES = "HuggingFaceTB/SmolLM2-135M-Instruct", ["*.json", "model.safetensors"]
OPTIONS = ["--whole", "--system", "n300", "--parallel", "tensor=1", "--length", "128", "--batch", "1"]

folder = Path(sys.argv[1] if sys.argv[1:] else snapshot_download(NAME, allow_patterns=FILES)).resolve()
tokenizer = AutoTokenizer.from_pretrained(folder)
question = [{"role": "user", "content": "What is the capital of France?"}]
ids = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")["input_ids"]

with tempfile.TemporaryDirectory() as scratch, mock_mesh("n300") as mesh_device:
    for command in (["import", folder, *OPTIONS, "-o", "chat.yaml"], ["generate", "chat.yaml"]):
        subprocess.run([sys.executable, "-m", "shardwright", *command], cwd=scratch, check=True)
    sys.path.insert(0, scratch)
    from generated import chat

    llm = chat.for_mesh(mesh_device).Model.from_checkpoint(folder, mesh_device)
    print(tokenizer.decode(llm.generate(ids, max_new_tokens=20)[0, ids.shape[1] :], skip_special_tokens=True))

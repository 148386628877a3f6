"""Sentence vectors from all-MiniLM-L6-v2, kept on disk. Needs onnxruntime and tokenizers 1."""

import hashlib

import numpy as np
from harness import RESULTS

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
BATCH = 64


def _embed(texts):
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.padding = None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = onnxruntime.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"), options)
    tokens = [encoded.ids for encoded in map(tokenizer.compile().encode, texts)]
    lengths, vectors = np.array(list(map(len, tokens))), np.empty((len(texts), 384), np.float32)
    for length in np.unique(lengths):  # a batch of one length needs no padding
        alike = np.flatnonzero(lengths == length)
        for batch in np.array_split(alike, len(alike) // BATCH + 1):
            ids = np.array([tokens[at] for at in batch])
            feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            vectors[batch] = model.run(None, feed)[0].mean(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def sentence_vectors(texts):
    """Return a unit vector for each text."""
    path = RESULTS / f"minilm-{hashlib.sha256(repr(texts).encode()).hexdigest()[:12]}.npy"
    if not path.exists():
        np.save(path, _embed(texts))
    return np.load(path)

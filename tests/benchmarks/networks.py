"""Wide&Deep, DeepFM and DSSM beside the quickest PyTorch set-up that we could write."""

from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from harness import main, race, timed, versus
from shallow import encoded_log, epoch_seconds
from sklearn.metrics import log_loss
from torch import nn
from torch.nn import functional

from skctr import DeepFMClassifier, DSSMRanker, WideDeepClassifier

K, BATCH, N_ROWS = 16, 256, 100_000
torch.set_num_threads(1)
torch.sparse.check_sparse_tensor_invariants.disable()


def stack(sizes, activation):
    layers = [part for shape in pairwise(sizes) for part in (nn.Linear(*shape), activation())]
    return nn.Sequential(*layers[:-1])


class TorchModel(nn.Module):
    """The linear weight is one more column of the embedding table, to save a look-up."""

    def __init__(self, n_features, hidden, pairwise):
        super().__init__()
        self.table, self.pairwise = nn.Embedding(n_features, K + 1, sparse=True), pairwise
        nn.init.normal_(self.table.weight, std=0.01)
        self.network = stack([39 * K, *hidden, 1], nn.ReLU)

    def forward(self, ids):
        linear, vectors = self.table(ids).split([1, K], dim=2)
        scores = linear.sum((1, 2)) + self.network(vectors.flatten(1))[:, 0]
        if self.pairwise:
            scores = scores + (vectors.sum(1).square().sum(1) - vectors.square().sum((1, 2))) / 2
        return scores


def torch_epoch(table, network, n_rows, batch_size, loss_of):
    optimisers = [
        torch.optim.Adagrad(table.parameters(), 0.02),
        torch.optim.Adam(network.parameters(), fused=True),
    ]
    for batch in torch.randperm(n_rows).split(batch_size):
        loss_of(batch).backward()
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()


def blas_seconds(hidden):
    """Return the time of an epoch's three products a layer alone."""
    sizes, rng = [39 * K, *hidden], np.random.default_rng(0)
    layers = [
        [rng.random(shape, np.float32) for shape in ((BATCH, a), (a, b), (BATCH, b))]
        for a, b in zip(sizes, hidden, strict=False)
    ]
    outs = [[np.empty_like(array) for array in layer] for layer in layers]

    def step():
        for (x, w, d), (dx, dw, out) in zip(layers, outs, strict=True):
            np.matmul(x, w, out=out), np.matmul(x.T, d, out=dw), np.matmul(d, w.T, out=dx)

    return race(lambda: [step() for _ in range(50)])[0] / 50 * N_ROWS / BATCH


def _compare(kind, hidden):
    X, y, X_test, y_test, fields = encoded_log(500_000)
    X, y, name = X[:N_ROWS], y[:N_ROWS], kind.__name__.removesuffix("Classifier")
    ids, test_ids = (
        torch.from_numpy(own.indices.reshape(-1, 39).astype(np.int64)) for own in (X, X_test)
    )
    targets, extra = (
        torch.from_numpy(y).float(),
        {"crosses": None} if kind is WideDeepClassifier else {},
    )
    model = kind(
        K,
        hidden_layer_sizes=hidden,
        batch_size=BATCH,
        alpha=1e-4,
        max_iter=1,
        early_stopping=False,
        fields=fields,
        random_state=0,
        **extra,
    )
    times = []
    for _ in range(3):
        peer = TorchModel(X.shape[1], hidden, pairwise=kind is DeepFMClassifier)

        def loss_of(batch, peer=peer):
            return functional.binary_cross_entropy_with_logits(peer(ids[batch]), targets[batch])

        times.append(
            [
                epoch_seconds(model, X, y),
                timed(
                    lambda peer=peer: torch_epoch(peer.table, peer.network, N_ROWS, BATCH, loss_of)
                )[0],
            ]
        )
    seconds, theirs = np.min(times, axis=0)

    @torch.inference_mode()
    def predict(rows):
        return torch.cat([peer(batch) for batch in rows.split(1024)]).sigmoid().numpy()

    losses = {
        "loss": log_loss(y_test, model.predict_proba(X_test)),
        "their_loss": log_loss(y_test, predict(test_ids)),
    }
    yield versus(
        f"{name} epoch, {hidden}",
        seconds,
        "PyTorch",
        theirs,
        **losses,
        of_blas_limit=blas_seconds(hidden) / seconds,
    )
    for n_rows, repeats in ((1, 200), (100_000, 3)) if len(hidden) == 2 else ():
        rows = X_test[:n_rows]
        seconds, theirs = race(
            lambda rows=rows: model.predict_proba(rows),
            lambda n=n_rows: predict(test_ids[:n]),
            repeats=repeats,
        )
        yield versus(f"{name} predicts {n_rows:,}", seconds, "PyTorch", theirs)


def training():
    for kind in DeepFMClassifier, WideDeepClassifier:
        for hidden in (256, 128), (400, 400, 400):
            yield from _compare(kind, hidden)


def towers():
    """The paper's towers and the default ones, on generated queries and titles."""
    rng, n_rows = np.random.default_rng(0), 20_000
    words = np.array(
        [
            "".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz"), rng.integers(3, 9)))
            for _ in range(5000)
        ]
    )
    titles = words[(5000 ** rng.random((n_rows, 10))).astype(int) - 1]
    X = pd.DataFrame(
        {"query": list(map(" ".join, titles[:, :3])), "title": list(map(" ".join, titles))}
    )
    paper = {"n_factors": 300, "hidden_layer_sizes": (300, 128), "residual": False, "shared": False}
    for name, params in ("paper's towers", paper), ("default towers", {}):
        model = DSSMRanker(
            batch_size=BATCH, max_iter=1, early_stopping=False, random_state=0, **params
        ).fit(X)
        sides = [model.encoder_.transform(X.assign(**{other: ""})) for other in ("title", "query")]
        width, n_towers = model._heads[0].n_factors, 2 - model.shared
        tables = nn.ModuleList(
            nn.EmbeddingBag(sides[0].shape[1], width, mode="sum", sparse=True)
            for _ in range(n_towers)
        )
        layers = nn.ModuleList(
            nn.Sequential(nn.Tanh(), stack([width, 300, 128], nn.Tanh), nn.Tanh()) for _ in range(2)
        )

        def loss_of(batch, sides=sides, tables=tables, layers=layers, params=params):
            vectors = []
            for side, matrix in enumerate(sides):
                rows = matrix[batch.numpy()]
                bags = tables[side % len(tables)](
                    *map(torch.from_numpy, (rows.indices, rows.indptr[:-1], rows.data))
                )
                vectors.append(functional.normalize(layers[side](bags) if params else bags))
            return functional.cross_entropy(
                20 * vectors[0] @ vectors[1].T, torch.arange(len(batch))
            )

        times = [
            [
                epoch_seconds(model, X, None),
                timed(lambda t=tables, n=layers, f=loss_of: torch_epoch(t, n, n_rows, BATCH, f))[0],
            ]
            for _ in range(2)
        ]
        seconds, theirs = np.min(times, axis=0)
        yield versus(f"DSSM epoch, {name}", seconds, "PyTorch", theirs)


if __name__ == "__main__":
    main(training, towers)

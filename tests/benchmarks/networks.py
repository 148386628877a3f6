"""The networks beside the quickest PyTorch set-up that we could write, and on two threads."""

from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from harness import main, race, timed, versus
from shallow import encoded_log, epoch_seconds
from sklearn.metrics import log_loss
from torch import nn
from torch.nn import functional

from skctr import DCNClassifier, DeepFMClassifier, DSSMRanker, WideDeepClassifier

K, BATCH, N_ROWS = 16, 256, 100_000
WIDTH = 39 * K
KINDS = DeepFMClassifier, WideDeepClassifier, DCNClassifier
torch.set_num_threads(1)
torch.sparse.check_sparse_tensor_invariants.disable()


def stack(sizes, activation):
    layers = [part for shape in pairwise(sizes) for part in (nn.Linear(*shape), activation())]
    return nn.Sequential(*layers[:-1])


class TorchModel(nn.Module):
    """The linear weight is one more column of the embedding table, to save a look-up."""

    def __init__(self, n_features, like):
        super().__init__()
        self.table = nn.Embedding(n_features, K + 1, sparse=True)
        nn.init.normal_(self.table.weight, std=0.01)
        self.pairwise, self.crossed = (
            isinstance(like, kind) for kind in (DeepFMClassifier, DCNClassifier)
        )
        self.dense = nn.ModuleList([stack([WIDTH, *like.hidden_layer_sizes, 1], nn.ReLU)])
        if self.crossed:
            sizes = [WIDTH, like.cross_rank, WIDTH] if like.cross_rank else [WIDTH, WIDTH]
            self.dense += [stack(sizes, nn.Identity) for _ in range(like.n_cross_layers)]
            self.dense.append(nn.Linear(WIDTH, 1))
        self.parts = list(self.dense)

    def forward(self, ids):
        linear, vectors = self.table(ids).split([1, K], dim=2)
        x = first = vectors.flatten(1)
        scores = linear.sum((1, 2)) + self.parts[0](x)[:, 0]
        if self.pairwise:
            scores = scores + (vectors.sum(1).square().sum(1) - vectors.square().sum((1, 2))) / 2
        if self.crossed:
            for layer in self.parts[1:-1]:
                x = torch.addcmul(x, first, layer(x))
            scores = scores + self.parts[-1](x)[:, 0]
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


def _compare(kind, hidden, **params):
    X, y, X_test, y_test, fields = encoded_log(500_000)
    X, y, name = X[:N_ROWS], y[:N_ROWS], kind.__name__.removesuffix("Classifier")
    ids, test_ids = (
        torch.from_numpy(own.indices.reshape(-1, 39).astype(np.int64)) for own in (X, X_test)
    )
    name += " of full rank" * ("cross_rank" in params)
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
        **extra | params,
    )
    times = []
    for _ in range(3):
        peer = TorchModel(X.shape[1], model)

        def loss_of(batch, peer=peer):
            return functional.binary_cross_entropy_with_logits(peer(ids[batch]), targets[batch])

        times.append(
            [
                epoch_seconds(model, X, y),
                timed(
                    lambda peer=peer: torch_epoch(peer.table, peer.dense, N_ROWS, BATCH, loss_of)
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
    )
    for n_rows, repeats in ((1, 200), (100_000, 3)) if len(hidden) == 2 else ():
        rows = X_test[:n_rows]
        seconds, theirs = race(
            lambda rows=rows: model.predict_proba(rows),
            lambda n=n_rows: predict(test_ids[:n]),
            repeats=repeats,
        )
        yield versus(f"{name} predicts {n_rows:,}, {hidden}", seconds, "PyTorch", theirs)


def training():
    for kind in KINDS:
        for hidden in (64, 32), (256, 128), (400, 400, 400):
            yield from _compare(kind, hidden)
    yield from _compare(DCNClassifier, (64, 32), cross_rank=None)


def network_threads():
    """An epoch with the default batch. `scale.py` times whole fits and their serial share."""
    X, y, _, _, fields = encoded_log(500_000)
    for n_fields, n_factors in (10, 6), (10, 16), (39, 6), (39, 16):
        kept = np.flatnonzero(fields >= 39 - n_fields)
        rows, clicks = X[:200_000, kept], y[:200_000]
        for kind in KINDS:
            params = {"crosses": None} if kind is WideDeepClassifier else {}
            params |= {"max_iter": 2, "early_stopping": False, "fields": fields[kept]}
            models = [kind(n_factors, n_jobs=n, random_state=0, **params) for n in (2, 1)]
            times = [[epoch_seconds(model, rows, clicks) for model in models] for _ in range(3)]
            two, one = np.min(times, axis=0)
            name = kind.__name__.removesuffix("Classifier")
            yield versus(f"{name}, {n_fields} fields of {n_factors}", two, "one thread", one)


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
        width, n_towers = model.state_.models[0].table.n_factors, 2 - model.shared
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
    main(training, network_threads, towers)

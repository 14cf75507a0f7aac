"""Sets gossipy up for the Ormándi or the Hegedűs 2021 example, without its loaders."""

# mypy: disable-error-code="import-not-found, import-untyped"

from typing import Any

import gossipy
import networkx
import numpy as np
import torch
from gossipy import core, flow_control, node, simul
from gossipy.data import DataDispatcher
from gossipy.data.handler import ClassificationDataHandler
from gossipy.model import handler, nn, sampling
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler
from torch import Tensor
from torch.nn import functional

Examples = tuple[Tensor, Tensor]

# gossipy calls `astype` on the score, which scikit-learn now returns as a plain float.
handler.roc_auc_score = lambda *arguments: np.float64(roc_auc_score(*arguments))


class Simulator:
    """gossipy scores its nodes in every round or in none: in none if `evaluation.every` is 0."""

    def __init__(self, experiment: dict[str, Any]) -> None:
        torch.set_num_threads(1)
        gossipy.set_seed(experiment["seed"])
        self._experiment = experiment
        self._is_pegasos = experiment["model"]["name"] != "logistic"
        self._train, self._test = self._read()

        settings, evaluation = experiment["gossip"], experiment["evaluation"]
        test = self._test if evaluation["every"] else ()
        partition = experiment["data"]["partition"]
        dispatcher = DataDispatcher(
            ClassificationDataHandler(*self._train, *test, test_size=0),
            n=len(self._train[1]) if partition == "per_example" else partition["clients"],
            eval_on_user=False,
            auto_assign=False,
        )
        dispatcher.assign(experiment["seed"])
        build = self._pegasos if self._is_pegasos else self._partitioned
        self._simulator = build(
            dispatcher,
            delta=settings["round_ticks"],
            protocol=core.AntiEntropyProtocol[settings["protocol"].upper()],
            drop_prob=settings.get("drop", 0),
            online_prob=settings.get("online", 1),
            delay=core.UniformDelay(settings["delay"]["min"], settings["delay"]["max"]),
            sampling_eval=evaluation.get("node_fraction", 0),
        )
        self._simulator.init_nodes()
        self._nodes = [*self._simulator.nodes.values()]

    @property
    def _mode(self) -> object:
        return core.CreateModelMode[self._experiment["gossip"]["on_receive"].upper()]

    @property
    def parameters(self) -> int:
        return int(self._nodes[0].model_handler.get_size())

    def run(self, rounds: int, observer: object) -> None:
        self._simulator.add_receiver(observer)
        self._simulator.start(rounds)

    def accuracy(self) -> float:
        """On the test set, as the mean over all nodes."""
        return float(np.mean([each.evaluate(self._test)["accuracy"] for each in self._nodes]))

    @torch.no_grad()
    def loss(self) -> float:
        """On all the training rows, as the mean over all nodes."""
        x, y = self._train
        outputs = (each.model_handler.model(x) for each in self._nodes)
        if self._is_pegasos:
            return float(np.mean([(1 - y * output).relu().mean() for output in outputs]))
        return float(np.mean([functional.cross_entropy(output, y) for output in outputs]))

    def _read(self) -> list[Examples]:
        """Standardises by all the rows, as gossipy's loader does. That would download."""
        files = [np.load(self._experiment["data"][part]) for part in ("train", "test")]
        scaler = StandardScaler().fit(np.concatenate([file["x"] for file in files]))
        return [
            (
                torch.from_numpy(scaler.transform(file["x"])),
                torch.from_numpy(2 * file["y"] - 1 if self._is_pegasos else file["y"]),
            )
            for file in files
        ]

    def _generate(self, kind: Any, dispatcher: Any, graph: object, learner: object) -> object:  # noqa: ANN401
        settings = self._experiment["gossip"]
        network = core.StaticP2PNetwork(dispatcher.size(), graph)
        is_sync = settings["timing"] == "sync"
        return kind.generate(dispatcher, network, learner, settings["round_ticks"], is_sync)

    def _pegasos(self, dispatcher: Any, **clock: object) -> Any:  # noqa: ANN401
        strength = self._experiment["model"]["name"]["lambda"]
        learner = handler.PegasosHandler(nn.AdaLine(self._train[0].shape[1]), strength, self._mode)
        nodes = self._generate(node.GossipNode, dispatcher, None, learner)
        return simul.GossipSimulator(nodes, dispatcher, **clock)

    def _partitioned(self, dispatcher: Any, **clock: object) -> Any:  # noqa: ANN401
        settings, client = self._experiment["gossip"], self._experiment["client"]
        model = nn.LogisticRegression(self._train[0].shape[1], 2)
        learner = handler.PartitionedTMH(
            model,
            sampling.TorchModelPartition(model, settings["node"]["parts"]),
            torch.optim.SGD,
            {key: client["optimizer"][key] for key in ("lr", "weight_decay")},
            torch.nn.CrossEntropyLoss(),
            batch_size=client["batch_size"],
            create_model_mode=self._mode,
        )
        degree, seed = settings["topology"]["degree"], self._experiment["seed"]
        graph = networkx.to_numpy_array(
            networkx.random_regular_graph(degree, dispatcher.size(), seed)
        )
        nodes = self._generate(node.PartitioningBasedNode, dispatcher, graph, learner)
        tokens = settings["tokens"]
        account = flow_control.RandomizedTokenAccount(tokens["capacity"], tokens["spread"])
        return simul.TokenizedGossipSimulator(nodes, dispatcher, account, lambda *_: 1, **clock)

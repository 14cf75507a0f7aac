"""The experiments on which the engines must agree with the oracle, several features in each.

Adaptive optimisers use an `eps` near 1e-3: a smaller one magnifies rounding past the tolerance.
A case has a seed of its own where the default puts a value within rounding of a ReLU's corner.
"""

from oracle.case import Case
from oracle.models import conv, linear
from support import kind


def sgd(lr, **arguments):
    return kind("sgd", lr=lr, **arguments)


def adaptive(name, lr, **arguments):
    return kind(name, lr=lr, eps=1e-3, **arguments)


def max_pool(size, **arguments):
    return kind("max_pool2d", kernel_size=size, **arguments)


def avg_pool(size, **arguments):
    return kind("avg_pool2d", kernel_size=size, **arguments)


def adaptive_pool(size):
    return kind("adaptive_avg_pool2d", output_size=size)


HEAD = ["flatten", linear(3)]
SMOOTH = [linear(9), "tanh", linear(3)]

LAYERS = [
    # Dropout is a layer only in training, and evaluation must still read the weights alike.
    Case(
        "dropout_before_flatten",
        (2, 5, 13),
        [kind("dropout", p=1e-12), "flatten", linear(64), "tanh", linear(3)],
        {"optimizer": sgd(0.1)},
    ),
    Case(
        "dense_activations_epochs",
        (13,),
        [
            *(linear(33), "relu", kind("dropout", p=0)),
            *(linear(17, bias=False), "gelu"),
            *(linear(16, in_features=17), "tanh"),
            *(linear(5), "sigmoid", linear(4)),  # One output more than there are classes.
        ],
        {"epochs": 3, "optimizer": sgd(0.5)},
        workers=2,
    ),
    Case(
        "conv_stride_padding_momentum",
        (3, 11, 9),
        [
            *(conv(5, 3, stride=2, padding=1), "relu"),
            *(conv(7, [2, 3], stride=[1, 2], padding=[0, 2], bias=False), "tanh", *HEAD),
        ],
        {"optimizer": sgd(0.05, momentum=0.9, weight_decay=0.05)},
    ),
    Case(
        "conv_dilation_same_nesterov",
        (1, 12, 10),
        [
            *(conv(3, [3, 5], padding="same", dilation=[2, 1]), kind("gelu", approximate="tanh")),
            *(conv(4, 3, dilation=2, stride=2, padding=1), "sigmoid", conv(6, 1, stride=2), *HEAD),
        ],
        {"optimizer": sgd(0.1, momentum=0.6, nesterov=True)},
        {"weighting": "uniform"},
    ),
    Case(
        "conv_wide_channels",
        (16, 8, 8),
        [
            *(conv(32, 3, padding=1), "relu"),
            *(conv(48, 3), "relu", max_pool(2)),
            *(conv(16, 1), "tanh", "flatten", linear(32), "relu", linear(3)),
        ],
        {"optimizer": sgd(0.12)},
        sizes=(6, 3, 4),
    ),
    Case(
        "max_pool_padding_ceil_mode",
        (2, 15, 12),
        [
            *(conv(5, 2), max_pool(3, stride=2, padding=1, ceil_mode=True), "tanh"),
            *(conv(16, 2), "relu", max_pool([2, 3], stride=[2, 1], ceil_mode=True)),
            *(max_pool(2), *HEAD),
        ],
        {"optimizer": sgd(0.03)},
        {"server_optimizer": sgd(0.7, momentum=0.9)},
    ),
    Case(
        "avg_pool_padding_ceil_mode",
        (2, 15, 12),
        [
            *(conv(5, 2), avg_pool(3, stride=2, padding=1, ceil_mode=True), "tanh", conv(16, 1)),
            avg_pool([3, 2], stride=[2, 1], padding=1, ceil_mode=True, count_include_pad=False),
            *(avg_pool(2, ceil_mode=True), *HEAD),
        ],
        {"optimizer": sgd(0.2)},
        {"server_optimizer": sgd(0.5, momentum=0.8, nesterov=True, weight_decay=0.02)},
    ),
    Case(
        "pool_first_uneven_adaptive_pool",
        (3, 18, 16),
        [
            *(max_pool(2), conv(7, 3), "tanh", adaptive_pool([3, 4])),
            *(conv(4, 1), adaptive_pool([4, 3]), *HEAD),  # The height grows.
        ],
        {"optimizer": sgd(0.1), "lr_schedule": kind("exp_decay", decay_rate=0.5, decay_rounds=2)},
        pixels=True,
    ),
    Case(
        "batch_norm_short_batches",
        (2, 8, 7),
        [
            *(conv(5, 3, bias=False), "batch_norm2d", "relu"),
            *(conv(32, 3, bias=False), kind("batch_norm2d", momentum=0.3, eps=0.01), "gelu", *HEAD),
        ],
        {"epochs": 2, "optimizer": sgd(0.02, momentum=0.5, weight_decay=0.01)},
        workers=3,
    ),
    Case(
        "batch_norm_first_server_adam",
        (3, 6, 6),
        [
            *("batch_norm2d", conv(4, 3), "tanh"),
            *(kind("batch_norm2d", affine=False), avg_pool(2), *HEAD),
        ],
        {"batch_size": 5},
        {"weighting": "uniform", "server_optimizer": adaptive("adam", 0.02, weight_decay=0.01)},
    ),
    Case(
        "batch_norm_untracked_full_batch",
        (2, 6, 6),
        [conv(6, 3, bias=False), kind("batch_norm2d", track_running_stats=False), "tanh", *HEAD],
        {"batch_size": "full", "epochs": 2},
        evaluated=False,  # Its score would depend on how the test set is cut into batches.
    ),
    Case(
        "group_norm_client_adam",
        (4, 7, 7),
        [
            *(kind("group_norm", num_groups=4), conv(6, 3), kind("group_norm", num_groups=2)),
            *("tanh", conv(32, 3), kind("group_norm", num_groups=8, affine=False, eps=0.01), *HEAD),
        ],
        {"optimizer": adaptive("adam", 0.005, beta1=0.8, beta2=0.9, weight_decay=0.01)},
    ),
    Case(
        "layer_norm_client_adagrad",
        (2, 6, 5),
        [
            *("layer_norm", conv(5, 3), kind("layer_norm", normalized_shape=[5, 4, 3], bias=False)),
            *("gelu", "flatten", linear(11), kind("layer_norm", elementwise_affine=False, eps=0.1)),
            *(linear(7), "layer_norm", linear(3)),
        ],
        {"optimizer": adaptive("adagrad", 0.03, initial_accumulator=0.1, weight_decay=0.01)},
    ),
    Case(
        "conv_groups",
        (4, 7, 7),
        [conv(6, 3, groups=2), "tanh", conv(6, 3, groups=6, padding=1, bias=False), *HEAD],
        native=False,
    ),
    Case(
        "linear_on_an_image",
        (2, 4, 5),
        [linear(6), "tanh", conv(3, 2), *HEAD],
        native=False,
    ),
    Case(
        "layer_norm_over_part",
        (2, 6, 7),
        [conv(3, 3, bias=False), kind("layer_norm", normalized_shape=[4, 5]), "tanh", *HEAD],
        native=False,
    ),
]

TRAINING = [
    Case(
        "mse_one_output_batch_1_server_adagrad",
        (5,),
        [linear(8), "tanh", linear(1)],
        {"batch_size": 1, "optimizer": sgd(0.05), "lr_schedule": kind("constant", warmup_rounds=3)},
        {"server_optimizer": adaptive("adagrad", 0.05)},
        loss="mse",
        outputs=1,
        sizes=(5, 1, 3, 8),
    ),
    Case(
        "mse_full_batch_server_yogi",
        (1, 5, 5),
        [conv(3, 2), "tanh", "flatten", linear(4)],
        {"batch_size": "full", "epochs": 2},
        {
            "server_optimizer": kind("yogi", lr=0.02),
            "server_lr_schedule": kind("inv_lin_decay", decay_rate=0.7),
        },
        loss="mse",
        outputs=4,
        sizes=(531, 1, 70, 300),
    ),
    Case(
        "bce_one_output_client_yogi_server_adam_tff",
        (7,),
        [linear(8), "gelu", linear(1)],
        {"optimizer": adaptive("yogi", 0.02, beta2=0.9, initial_accumulator=0.01)},
        {"server_optimizer": adaptive("adam", 0.05, form="tff")},
        loss="bce_with_logits",
        outputs=1,
    ),
    Case(
        "bce_client_adagrad_tff_server_adam_paper",
        (7,),
        [linear(8), "tanh", linear(5)],
        {"optimizer": adaptive("adagrad", 0.1, form="tff", initial_accumulator=0.01)},
        {
            "server_optimizer": adaptive(
                "adam", 0.05, form="paper", beta2=0.99, initial_accumulator=1e-5
            ),
            "server_lr_schedule": kind("cosine", decay_rounds=3, final_factor=0.2),
        },
        loss="bce_with_logits",
        outputs=5,
    ),
    Case(
        "client_adam_tff_server_yogi_paper",
        (6,),
        SMOOTH,
        {
            "optimizer": adaptive("adam", 0.03, form="tff"),
            "lr_schedule": kind("inv_sqrt_decay", decay_rate=3, warmup_rounds=1),
        },
        {
            "server_optimizer": adaptive(
                "yogi", 0.05, form="paper", beta2=0.9, initial_accumulator=1e-4
            )
        },
    ),
    Case(
        "client_adam_paper_server_adagrad_tff",
        (6,),
        SMOOTH,
        {
            "optimizer": adaptive("adam", 0.02, form="paper", beta2=0.9),
            "lr_schedule": kind("exp_decay", decay_rate=0.3, decay_rounds=2, staircase=True),
        },
        {"server_optimizer": adaptive("adagrad", 0.1, form="tff", beta1=0.5, beta2=0.9)},
    ),
    Case(
        "client_adagrad_paper_server_yogi_tff",
        (6,),
        SMOOTH,
        {
            "optimizer": adaptive("adagrad", 0.05, form="paper", beta1=0.6),
            "lr_schedule": kind("cosine", decay_rounds=1, final_factor=0.4),
        },
        {"server_optimizer": adaptive("yogi", 0.05, form="tff", weight_decay=0.02)},
    ),
    Case(
        "fedsgd_ignores_client_settings",
        (2, 6, 6),
        [conv(4, 3), "relu", max_pool(2), *HEAD],
        {"epochs": 3, "optimizer": sgd(5, momentum=0.9, weight_decay=0.5)},
        {"algorithm": "fedsgd", "server_optimizer": sgd(0.1, momentum=0.5)},
        workers=2,
    ),
    Case(
        "fedsgd_full_batch_uniform",
        (6,),
        SMOOTH,
        {"batch_size": "full"},
        {"algorithm": "fedsgd", "weighting": "uniform", "server_optimizer": adaptive("adam", 0.03)},
        sizes=(400, 3, 1, 26),
    ),
]

ZOO = [
    Case("zoo_logistic", (1, 5, 5), "logistic", outputs=10, pixels=True),
    Case("zoo_mlp", (1, 6, 6), "mlp", {"optimizer": sgd(0.2)}, sizes=(9, 4, 6), seed=1),
    Case("zoo_mlp_mse", (8,), kind("mlp", hidden=[12]), loss="mse", outputs=2),
    Case("zoo_lenet", (1, 28, 28), kind("lenet", classes=5), sizes=(6, 3)),
    Case("zoo_vgg", (3, 7, 7), kind("vgg", blocks=1, width=1), sizes=(5, 3)),
]

CASES = {case.name: case for case in LAYERS + TRAINING + ZOO}

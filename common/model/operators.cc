#include "common/model/operators.h"

#include <ranges>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/model/graph.h"

namespace fedflock {
namespace {

using Names = absl::flat_hash_set<std::string_view>;

Names Words(std::string_view text) { return absl::StrSplit(text, ' '); }

const Names kViews = Words(
    "alias broadcast_tensors broadcast_to chunk contiguous detach diagonal expand expand_as "
    "flatten movedim mT "
    "narrow "
    "numpy_T permute ravel reshape reshape_as select slice split split_with_sizes squeeze swapaxes "
    "swapdims t tensor_split to transpose type_as unbind unflatten unfold unsqueeze view view_as");

const Names kOthers = Words(
    // By element.
    "__and__ __iand__ __ior__ __or__ __xor__ abs acos add addcdiv addcmul asin atan atan2 "
    "bitwise_and bitwise_not bitwise_or bitwise_xor ceil clamp clamp_max clamp_min clip clone copy "
    "cos cosh div divide eq erf erfc exp exp2 expm1 fill floor floor_divide fmod ge gt isfinite "
    "isinf isnan le lerp lift_fresh_copy log log10 log1p log2 logaddexp logical_and logical_not "
    "logical_or logical_xor logit lt masked_fill maximum minimum mul multiply nan_to_num ne neg "
    "pow "
    "reciprocal remainder round rsqrt rsub sgn sign sin sinh sqrt square sub tan true_divide trunc "
    "where xlogy zero _to_copy signbit copysign heaviside hypot erfinv "
    // Activations.
    "celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu log_sigmoid "
    "log_softmax "
    "mish prelu relu relu6 selu sigmoid silu softmax softplus softshrink tanh threshold "
    // Layers.
    "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d "
    "adaptive_max_pool2d avg_pool1d avg_pool2d avg_pool3d batch_norm bilinear channel_shuffle "
    "conv1d "
    "conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution dropout "
    "embedding "
    "feature_dropout group_norm gru gru_cell im2col instance_norm layer_norm linear lstm lstm_cell "
    "max_pool1d max_pool2d max_pool2d_with_indices max_pool3d pixel_shuffle pixel_unshuffle "
    "rms_norm rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell scaled_dot_product_attention "
    "upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d "
    "upsample_nearest2d _weight_norm "
    // Products and reductions.
    "addmm all amax amin any argmax argmin argsort baddbmm bmm cosine_similarity cumprod cumsum "
    "diff "
    "dot einsum linalg_norm linalg_vector_norm logsumexp matmul max mean min mm mv norm outer "
    "pairwise_distance prod sort std std_mean sum tensordot topk var var_mean "
    "aminmax cdist count_nonzero inner kthvalue median msort nanmean nanmedian nansum quantile "
    "trace "
    // Making and arranging.
    "arange cat concat constant_pad_nd diag diag_embed eye flip full full_like gather index "
    "index_add index_put index_select linspace meshgrid new_full new_ones new_zeros one_hot ones "
    "ones_like pad repeat roll scalar_tensor scatter scatter_add stack take_along_dim tile tril "
    "triu zeros zeros_like repeat_interleave fill_diagonal index_copy index_fill "
    // Losses.
    "binary_cross_entropy binary_cross_entropy_with_logits cross_entropy_loss huber_loss kl_div "
    "l1_loss mse_loss nll_loss nll_loss_nd smooth_l1_loss");

const Names kOnNumbers =
    Words("add ceil float floor floordiv int max min mod mul neg numel pow size sub truediv trunc");

void ForEachIn(const pb::Argument& argument, absl::FunctionRef<void(const std::string&)> use) {
  if (argument.has_tensor()) use(argument.tensor());
  if (argument.has_number()) use(argument.number());
  for (const pb::Argument& item : argument.list().items()) ForEachIn(item, use);
}

std::string_view NameOf(std::string_view op) {
  op.remove_prefix(op.rfind(':') + 1);
  return op.substr(0, op.find('.'));
}

}  // namespace

bool IsInPlace(std::string_view op) {
  const std::string_view name = NameOf(op);
  return name.starts_with("__") ? name.starts_with("__i") : name.ends_with('_');
}

std::string_view BaseName(std::string_view op) {
  const std::string_view name = NameOf(op);
  return name.starts_with("__") ? name : absl::StripSuffix(name, "_");
}

bool IsView(std::string_view op) { return kViews.contains(BaseName(op)); }

bool IsRecurrent(std::string_view op) {
  const std::string_view name = BaseName(op);
  return name == "lstm" || name == "gru" || name == "rnn_tanh" || name == "rnn_relu";
}

bool IsAllowed(std::string_view op) {
  const std::string_view name = BaseName(op);
  if (op.starts_with("number::")) return kOnNumbers.contains(name);
  if (!op.starts_with("aten::") && !op.starts_with("no_grad::")) return false;
  // Masks, packed sequences and repeats by a tensor give sizes that depend on the data.
  if (op.ends_with(" by a mask")) return false;
  if (IsRecurrent(op)) return op.ends_with(".input");
  if (name == "repeat_interleave") return op.ends_with(".self_int");
  if (op.ends_with(".out") || op.ends_with("_out")) return false;
  return kViews.contains(name) || kOthers.contains(name);
}

absl::Status CheckOperators(const pb::ModelGraph& model) {
  std::set<std::string> refused;
  for (const pb::Graph* graph : {&model.train(), &model.eval()}) {
    for (const pb::Node& node : graph->nodes()) {
      if (!IsAllowed(node.op())) refused.insert(node.op());
    }
  }
  if (refused.empty()) return absl::OkStatus();
  return BadInput("expected operators that fedflock can run, found ", absl::StrJoin(refused, ", "));
}

std::string_view DropoutArgument(const pb::Node& node) {
  const std::string_view name = BaseName(node.op());
  if (name == "dropout" || name == "feature_dropout") return "p";
  if (name == "scaled_dot_product_attention") return "dropout_p";
  return IsRecurrent(node.op()) ? "dropout" : "";
}

bool DrawsMask(const pb::Node& node) {
  const pb::Argument& train = ArgumentOf(node, "train");
  return ArgumentOf(node, DropoutArgument(node)).real() > 0 && (train.flag() || !train.has_flag());
}

std::string_view StatisticsArgument(const pb::Node& node) {
  if (!ArgumentOf(node, "running_mean").has_tensor()) return "";
  return BaseName(node.op()) == "batch_norm" ? "training" : "use_input_stats";
}

const std::string& FirstTensor(const pb::Node& node) {
  return ArgumentOf(node, node.arguments().contains("self") ? "self" : "input").tensor();
}

void ForEachInput(const pb::Node& node, absl::FunctionRef<void(const std::string&)> use) {
  for (const auto& [name, argument] : node.arguments()) ForEachIn(argument, use);
}

std::set<std::string> MutatedValues(const pb::Graph& graph) {
  std::set<std::string> mutated;
  const auto is_mutated = [&](const std::string& name) { return mutated.contains(name); };
  for (const pb::Node& node : std::views::reverse(graph.nodes())) {
    const bool passes =
        is_mutated(node.output()) || std::ranges::any_of(node.more_outputs(), is_mutated);
    if (IsInPlace(node.op()) || (passes && IsView(node.op()))) mutated.insert(FirstTensor(node));
    if (!ArgumentOf(node, StatisticsArgument(node)).flag()) continue;
    for (const char* name : {"running_mean", "running_var"})
      mutated.insert(ArgumentOf(node, name).tensor());
  }
  return mutated;
}

}  // namespace fedflock

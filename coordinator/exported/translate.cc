#include "coordinator/exported/translate.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/model/nodes.h"
#include "common/model/operators.h"
#include "coordinator/exported/export_file.h"

namespace fedflock {
namespace {

using Json = nlohmann::json;

constexpr int kMaxDepth = 16;
constexpr int64_t kMaxSize = 1'000'000'000'000;

// A graph or one nested in it, whose values have names of their own.
struct Scope {
  const Json& graph;
  std::map<std::string, pb::Argument> values;
  bool no_grad = false;
  int depth = 0;
};

// The export writes each choice as an object of one key.
std::pair<std::string, const Json&> Choice(const Json& json) {
  const auto& object = json.get_ref<const Json::object_t&>();
  if (object.empty()) return {"", json};
  return {object.begin()->first, object.begin()->second};
}

std::string OperatorOf(std::string_view target, bool no_grad) {
  if (target == "torch.ops.aten.sym_size.int") return "number::size";
  if (target == "torch.ops.aten.sym_numel.default") return "number::numel";
  if (absl::ConsumePrefix(&target, "_operator.") || absl::ConsumePrefix(&target, "torch.sym_") ||
      absl::ConsumePrefix(&target, "math."))
    return absl::StrCat("number::", target);
  if (absl::ConsumePrefix(&target, "torch.ops.aten."))
    return absl::StrCat(no_grad ? "no_grad::" : "aten::", absl::StripSuffix(target, ".default"));
  return std::string(target);
}

// The last place in a node's stack trace, which is in the user's code, as "file:line".
std::string PlaceOf(const Json& call) {
  const std::string trace = call.value("metadata", Json::object()).value("stack_trace", "");
  constexpr std::string_view kFile = "File \"";
  const size_t start = trace.rfind(kFile);
  if (start == std::string::npos) return "";
  const std::string_view frame = std::string_view(trace).substr(start + kFile.size());
  return absl::StrReplaceAll(frame.substr(0, frame.find(", in ")), {{"\", line ", ":"}});
}

// Drops the nodes that no result needs, such as those of the export's assertions.
void KeepNeeded(pb::Graph& graph) {
  std::set<std::string> needed(graph.results().begin(), graph.results().end());
  const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
  auto& nodes = *graph.mutable_nodes();
  for (int i = nodes.size() - 1; i >= 0; --i) {
    if (IsInPlace(nodes[i].op()) || is_needed(nodes[i].output()) ||
        std::ranges::any_of(nodes[i].more_outputs(), is_needed)) {
      ForEachInput(nodes[i], [&](const std::string& name) { needed.insert(name); });
    } else {
      nodes.DeleteSubrange(i, 1);
    }
  }
}

class Translator {
 public:
  explicit Translator(const pb::Model& options) : options_(options) {}

  absl::StatusOr<Translation> Run(const Json& module,
                                  const std::map<std::string, std::string>& state) && {
    Scope scope{module.at("graph")};
    RETURN_IF_ERROR(AddInputs(module.at("signature"), scope));
    for (const auto& [placeholder, name] : state) {
      scope.values[placeholder].set_tensor(name);
      ASSIGN_OR_RETURN(result_.facts[name], FactsOf(placeholder, scope));
    }
    RETURN_IF_ERROR(AddNodes(scope));
    RETURN_IF_ERROR(ChooseOutputs(module.at("signature"), scope));
    return std::move(result_);
  }

  absl::Status RunFunction(const Json& module, std::map<std::string, pb::Argument> constants,
                           pb::Function& function) && {
    Scope scope{module.at("graph"), std::move(constants)};
    int given = 0;
    for (const Json& spec : module.at("signature").at("input_specs")) {
      if (!spec.contains("user_input")) continue;
      if (given == function.inputs_size()) return BadInput("the graph is damaged");
      const std::string placeholder = spec["user_input"].at("arg").at("as_tensor").at("name");
      pb::Function::Port& input = *function.mutable_inputs(given++);
      scope.values[placeholder].set_tensor(input.name());
      ASSIGN_OR_RETURN(const TensorFacts facts, FactsOf(placeholder, scope));
      input.set_is_integer(facts.torch_type <= kTorchLong);
    }
    RETURN_IF_ERROR(AddNodes(scope));
    pb::Graph& graph = result_.graph;
    for (const Json& spec : module.at("signature").at("output_specs")) {
      Value value;
      ASSIGN_OR_RETURN(value.proto, ArgumentFrom(spec.at("user_output").at("arg"), scope));
      if (!value.proto.has_tensor()) value = AddNode(graph, "aten::alias", {{"self", value}}, {0});
      graph.add_results(value.proto.tensor());
    }
    KeepNeeded(graph);
    for (const pb::Node& node : graph.nodes()) {
      if (IsAllowed(node.op()) && !DrawsMask(node)) continue;
      return Prefixed(places_[node.output()],
                      BadInput("expected operators that fedflock can run, found ", node.op(),
                               absl::StrContains(node.op(), "rand") || DrawsMask(node)
                                   ? ". For random values, take the argument `noise` or `uniform`"
                                   : ""));
    }
    // Threads share a constant, and it has no name.
    if (MutatedValues(graph).contains(""))
      return BadInput(
          "expected a function that leaves its constants alone, found one that writes into one");
    *function.mutable_graph() = std::move(graph);
    return absl::OkStatus();
  }

 private:
  bool IsBatchSized(const Json& size) const {
    if (!size.contains("as_expr")) return false;
    const std::string& text = size["as_expr"].at("expr_str").get_ref<const std::string&>();
    return std::ranges::any_of(
        batch_symbols_, [&](const std::string& symbol) { return absl::StrContains(text, symbol); });
  }

  // Sizes that depend on the data have no example, and count as -1.
  absl::StatusOr<TensorFacts> FactsOf(const std::string& name, const Scope& scope) const {
    const Json& meta = scope.graph.at("tensor_values").at(name);
    TensorFacts facts;
    ASSIGN_OR_RETURN(facts.torch_type, TorchTypeOf(meta.at("dtype")));
    for (const Json& size : meta.at("sizes")) {
      const Json& example = size.contains("as_expr") ? size["as_expr"].at("hint") : size;
      facts.sizes.push_back(
          example.is_null() ? -1 : std::clamp<int64_t>(example.at("as_int"), 0, kMaxSize));
      facts.batch_dimensions += IsBatchSized(size) ? 1 : 0;
    }
    if (ElementCount(facts.sizes) > kMaxSize)
      return BadInput("expected smaller tensors, found the shape ", ShapeText(facts.sizes));
    facts.is_by_row = facts.batch_dimensions == 1 && IsBatchSized(meta["sizes"][0]) &&
                      facts.sizes[0] == batch_size_;
    return facts;
  }

  absl::Status FindBatch(const std::vector<std::string>& names, const Scope& scope) {
    for (const std::string& name : names) {
      const Json& sizes = scope.graph.at("tensor_values").at(name).at("sizes");
      if (!sizes.empty() && sizes[0].contains("as_expr")) {
        batch_symbols_.insert(sizes[0]["as_expr"].at("expr_str").get<std::string>());
        batch_size_ = sizes[0]["as_expr"].at("hint").at("as_int");
        continue;
      }
      return BadInput(
          "expected a batch size that may vary, found that of the input `", name,
          "` fixed. Export with an example of 2 rows or more, as in: torch.export.export(model, (",
          absl::StrJoin(names, ", "), ",), dynamic_shapes=[{0: torch.export.Dim(\"batch\")}] * ",
          names.size(), ")");
    }
    return batch_size_ > 0 ? absl::OkStatus()
                           : BadInput("expected a module that takes a tensor, found none");
  }

  absl::Status AddInputs(const Json& signature, Scope& scope) {
    std::vector<std::string> names;
    for (const Json& spec : signature.at("input_specs")) {
      if (spec.contains("user_input") && spec["user_input"].at("arg").contains("as_tensor"))
        names.push_back(spec["user_input"]["arg"]["as_tensor"].at("name"));
    }
    RETURN_IF_ERROR(FindBatch(names, scope));
    std::string labels;
    if (options_.loss() == pb::Model::own) {
      labels = options_.has_labels_input() ? options_.labels_input() : names.back();
      if (names.size() < 2 || !std::ranges::contains(names, labels)) {
        return BadInput(
            "expected an input for the features, and for `loss: own` one for the labels",
            options_.has_labels_input() ? " named " + labels : "", ", found ",
            absl::StrJoin(names, ", "));
      }
    }
    int64_t offset = 0;
    for (const std::string& name : names) {
      ASSIGN_OR_RETURN(const TensorFacts facts, FactsOf(name, scope));
      if (!facts.is_by_row || ElementCount(facts.sizes) <= 0)
        return BadInput("expected the batch as the first dimension of the input `", name,
                        "`, found the shape ", ShapeText(facts.sizes));
      const bool whole = name != labels && names.size() == (labels.empty() ? 1 : 2);
      Value value = Value::Tensor(name == labels ? kGraphTargets : kGraphInput);
      if (!whole) value = CutOut(value, name == labels ? 0 : offset, facts.RowShape());
      if (facts.torch_type != kTorchFloat)
        value = AddNode(result_.graph, "aten::to.dtype",
                        {{"self", value}, {"dtype", facts.torch_type}}, facts.RowShape());
      scope.values[name] = value.proto;
      result_.facts[value.proto.tensor()] = facts;
      // The labels' input goes first, where the planner looks for it.
      pb::ModelGraph::Input& input =
          *result_.inputs.emplace(name == labels ? result_.inputs.begin() : result_.inputs.end());
      input.set_name(name);
      input.mutable_shape()->Assign(facts.sizes.begin() + 1, facts.sizes.end());
      input.set_is_integer(facts.torch_type <= kTorchLong);
      if (name != labels) offset += ElementCount(input.shape());
    }
    return absl::OkStatus();
  }

  Value CutOut(const Value& rows, int64_t offset, Shape shape) {
    const int64_t count = ElementCount(shape);
    const Value part = AddNode(
        result_.graph, "aten::narrow",
        {{"self", rows}, {"dim", int64_t{1}}, {"start", offset}, {"length", count}}, {count});
    Shape batched{-1};
    batched.insert(batched.end(), shape.begin(), shape.end());
    return AddNode(result_.graph, "aten::reshape", {{"self", part}, {"shape", batched}}, shape);
  }

  static absl::StatusOr<pb::Argument> Named(const Json& name, const Scope& scope) {
    const auto found = scope.values.find(name.get<std::string>());
    if (found != scope.values.end()) return found->second;
    return BadInput("the graph is damaged: it reads `", name.get<std::string>(),
                    "`, which nothing makes");
  }

  static absl::StatusOr<pb::Argument> ListOf(std::string_view item_kind, const Json& items,
                                             const Scope& scope) {
    pb::Argument list;
    Shape integers;
    list.mutable_list();
    for (const Json& item : items) {
      ASSIGN_OR_RETURN(const pb::Argument one, ArgumentFrom(item_kind, item, scope));
      if (one.has_integer()) integers.push_back(one.integer());
      *list.mutable_list()->add_items() = one;
    }
    return integers.size() == items.size() && absl::StrContains(item_kind, "int")
               ? Value(integers).proto
               : list;
  }

  static absl::StatusOr<pb::Argument> ArgumentFrom(std::string_view kind, const Json& value,
                                                   const Scope& scope) {
    pb::Argument argument;
    if (kind == "as_tensor") return Named(value.at("name"), scope);
    if (kind == "as_name") return Named(value, scope);
    if (kind.ends_with('s') && value.is_array())
      return ListOf(absl::StripSuffix(kind, "s"), value, scope);
    if (kind.starts_with("as_sym_") || kind == "as_optional_tensor") {
      const auto [inner, held] = Choice(value);
      if (inner.starts_with("as_sym_") || inner.starts_with("as_optional") || held.is_array())
        return BadInput("the graph is damaged");
      return ArgumentFrom(inner, held, scope);
    }
    if (kind == "as_int") return Value(value.get<int64_t>()).proto;
    if (kind == "as_bool") return Value(value.get<bool>()).proto;
    // JSON has no infinity, so that comes as text.
    if (double real = 0; kind == "as_float")
      return Value(value.is_string() && absl::SimpleAtod(value.get<std::string>(), &real)
                       ? real
                       : value.get<double>())
          .proto;
    if (kind == "as_scalar_type") {
      ASSIGN_OR_RETURN(const int64_t type, TorchTypeOf(value));
      return Value(type).proto;
    }
    if (kind == "as_string") argument.set_text(value.get<std::string>());
    if (kind == "as_device") argument.set_device(true);
    // None: the engine chooses layouts, which change no value. An operator that takes any other
    // kind of argument is refused by its name.
    return argument;
  }

  static absl::StatusOr<pb::Argument> ArgumentFrom(const Json& json, const Scope& scope) {
    const auto [kind, value] = Choice(json);
    return ArgumentFrom(kind, value, scope);
  }

  // The names that a node's or a graph's results or placeholders have, with lists spread out.
  static std::vector<std::pair<std::string, bool>> NamesIn(const Json& list) {
    std::vector<std::pair<std::string, bool>> names;
    for (const Json& entry : list) {
      const auto [kind, value] = Choice(entry);
      if (kind == "as_tensors") {
        for (const Json& tensor : value) names.emplace_back(tensor.at("name"), true);
      } else {
        const bool tensor = kind == "as_tensor";
        names.emplace_back(value.is_object() ? value.value(tensor ? "name" : "as_name", "") : "",
                           tensor);
      }
    }
    return names;
  }

  absl::Status AddNodes(Scope& scope) {
    for (const Json& node : scope.graph.at("nodes")) {
      const std::string& target = node.at("target").get_ref<const std::string&>();
      const Json& inputs = node.at("inputs");
      // Assertions are of the example's sizes and types, such as a batch of at least 2.
      if (absl::StrContains(target, "._assert_") ||
          absl::StrContains(target, ".sym_constrain_range"))
        continue;
      if (target == "torch.ops.higher_order.wrap_with_set_grad_enabled") {
        RETURN_IF_ERROR(Inline(node, 1, !inputs.at(0).at("arg").at("as_bool"), scope));
      } else if (target == "torch.ops.higher_order.wrap_with_autocast" &&
                 !inputs.at(2).at("arg").at("as_bool")) {
        RETURN_IF_ERROR(Inline(node, 4, scope.no_grad, scope));
      } else {
        RETURN_IF_ERROR(AddCall(node, OperatorOf(target, scope.no_grad), scope));
      }
    }
    return absl::OkStatus();
  }

  // The node's argument number `place` is a graph, and those after it are that graph's inputs.
  absl::Status Inline(const Json& node, size_t place, bool no_grad, Scope& outer) {
    if (outer.depth == kMaxDepth)
      return BadInput("expected graphs nested at most ", kMaxDepth, " deep, found more");
    const Json& inputs = node.at("inputs");
    Scope inner{
        inputs.at(place).at("arg").at("as_graph").at("graph"), {}, no_grad, outer.depth + 1};
    for (const auto& [name, tensor] : NamesIn(inner.graph.at("inputs"))) {
      ASSIGN_OR_RETURN(inner.values[name], ArgumentFrom(inputs.at(++place).at("arg"), outer));
    }
    RETURN_IF_ERROR(AddNodes(inner));
    size_t index = 0;
    for (const auto& [name, tensor] : NamesIn(node.at("outputs"))) {
      if (!name.empty()) {
        ASSIGN_OR_RETURN(outer.values[name],
                         ArgumentFrom(inner.graph.at("outputs").at(index), inner));
      }
      ++index;
    }
    return absl::OkStatus();
  }

  absl::Status AddCall(const Json& call, const std::string& op, Scope& scope) {
    pb::Node node;
    node.set_op(op);
    for (const Json& input : call.at("inputs")) {
      if (input.at("arg").contains("as_memory_format")) continue;
      // Python's `math` has names of its own for its one argument.
      const bool unary =
          op.starts_with("number::") && call.at("inputs").size() == 1 && op != "number::numel";
      ASSIGN_OR_RETURN(
          (*node.mutable_arguments())[unary ? "a" : input.at("name").get<std::string>()],
          ArgumentFrom(input["arg"], scope));
    }
    for (const auto& [name, is_tensor] : NamesIn(call.at("outputs"))) {
      const std::string own = absl::StrCat(
          "%", name, scope.depth == 0 ? "" : absl::StrCat("/", result_.graph.nodes_size()));
      const bool first = node.output().empty();
      *(first ? node.mutable_output() : node.add_more_outputs()) = own;
      is_tensor ? scope.values[name].set_tensor(own) : scope.values[name].set_number(own);
      if (first) node.add_shape(0);
      if (!is_tensor) continue;
      ASSIGN_OR_RETURN(const TensorFacts facts, FactsOf(name, scope));
      result_.facts[own] = facts;
      misrecords_states_ = misrecords_states_ || (IsRecurrent(op) && facts.sizes.size() == 4);
      if (std::ranges::contains(facts.sizes, -1) && IsAllowed(op)) node.set_op(op + " by a mask");
      if (!first || facts.batch_dimensions == 0) continue;
      const Shape shape =
          facts.is_by_row ? facts.RowShape() : Shape{ElementCount(facts.sizes) / batch_size_};
      node.mutable_shape()->Assign(shape.begin(), shape.end());
    }
    if (!IsAllowed(node.op()) || DrawsMask(node)) places_[node.output()] = PlaceOf(call);
    *result_.graph.add_nodes() = std::move(node);
    return absl::OkStatus();
  }

  absl::Status ChooseOutputs(const Json& signature, const Scope& scope) {
    pb::Graph& graph = result_.graph;
    const bool own = options_.loss() == pb::Model::own;
    for (const Json& spec : signature.at("output_specs")) {
      if (!spec.contains("user_output"))
        return BadInput(
            "expected the program as torch.export.export gives it, found one after "
            "`run_decompositions`");
      ASSIGN_OR_RETURN(const pb::Argument value,
                       ArgumentFrom(spec["user_output"].at("arg"), scope));
      if (!value.has_tensor()) continue;
      TensorFacts& facts = result_.facts[value.tensor()];
      if (misrecords_states_ && facts.batch_dimensions == 1 && facts.sizes.size() > 1 &&
          facts.sizes[0] == 1 && facts.sizes[1] == batch_size_) {
        facts.sizes.erase(facts.sizes.begin());
        facts.is_by_row = true;
      }
      if (own && facts.sizes.empty() && graph.loss().empty()) graph.set_loss(value.tensor());
      if (facts.is_by_row && graph.output().empty()) graph.set_output(value.tensor());
      if (own) continue;
      if (facts.is_by_row) return absl::OkStatus();
      return BadInput(
          "expected a first output with the batch as its first dimension, found the shape ",
          ShapeText(facts.sizes),
          facts.sizes.empty() ? ". If that is the loss, set `model.loss: own`" : "");
    }
    if (!graph.loss().empty()) return absl::OkStatus();
    return BadInput("expected ", own ? "a scalar output for `loss: own`" : "a tensor as the output",
                    ", found none");
  }

  const pb::Model& options_;
  Translation result_;
  std::set<std::string> batch_symbols_;
  // Of the nodes that a function may not have, by their outputs.
  std::map<std::string, std::string> places_;
  int64_t batch_size_ = 0;
  // PyTorch 2.10 records a dimension of 1 too many for an LSTM's last states, and for what follows.
  bool misrecords_states_ = false;
};

}  // namespace

absl::StatusOr<Translation> Translate(const Json& graph_module,
                                      const std::map<std::string, std::string>& state,
                                      const pb::Model& options) {
  return Translator(options).Run(graph_module, state);
}

absl::Status TranslateFunction(const Json& graph_module,
                               std::map<std::string, pb::Argument> constants,
                               pb::Function& function) {
  return Translator(pb::Model::default_instance())
      .RunFunction(graph_module, std::move(constants), function);
}

}  // namespace fedflock

#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <string>

#include "common/data/safetensors.h"
#include "common/status.h"

namespace fedflock {

// What `torch.export.save` wrote. Nothing in it is unpickled. Where its JSON is not as PyTorch
// writes it, methods may throw nlohmann's exceptions.
class ExportFile {
 public:
  struct Tensor {
    // Contiguous, in memory that the file owns.
    TensorView view;
    // Equal for tensors that are one, as tied weights are.
    std::string identity;
    bool requires_grad = false;
  };

  static absl::StatusOr<ExportFile> Read(std::string_view bytes);

  const nlohmann::json& graph_module() const { return program_.at("graph_module"); }
  // Of the graph, without the weights and without where it was written.
  const std::string& hash() const { return hash_; }
  // A parameter, a buffer or a constant, by its name in the module.
  absl::StatusOr<Tensor> Find(const std::string& name);

 private:
  // By their names below the archive's one folder.
  std::map<std::string, std::string> members_;
  nlohmann::json program_;
  std::string hash_;
  // Each tensor's entry in its folder's list.
  std::map<std::string, nlohmann::json> entries_;
};

// c10::ScalarType's number for a type of the export's.
absl::StatusOr<int64_t> TorchTypeOf(int64_t exported_type);

}  // namespace fedflock

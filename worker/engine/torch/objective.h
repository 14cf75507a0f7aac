#pragma once

#include "proto/experiment.pb.h"
#include "worker/engine/torch/graph_runner.h"
#include "worker/engine/user/row_function.h"

// Losses and scores, from a graph's outputs and `targets` of [rows, targets].
namespace fedflock {

// The mean loss of each of `batches` batches, whose rows follow each other. A `row_mask` of
// [batches, rows] leaves out those that pad them. A batch with no label to count has loss 0. A
// `user_loss` that is not null stands in for the model's.
at::Tensor BatchLosses(const pb::Model& model, const RowFunction* user_loss,
                       const GraphOutputs& outputs, const at::Tensor& targets, int64_t batches,
                       const at::Tensor& row_mask = {});

// Of the sum of `losses`. A parameter that they do not depend on gets zeros.
std::vector<at::Tensor> Gradients(const at::Tensor& losses,
                                  const std::vector<at::Tensor>& parameters);

// For each row, the sums over its labels of the loss and of the correct answers, as doubles of
// [rows, 2]. Real targets count as one label. A model's own loss counts once for each row.
at::Tensor RowScores(const pb::Model& model, const GraphOutputs& outputs,
                     const at::Tensor& targets);

}  // namespace fedflock

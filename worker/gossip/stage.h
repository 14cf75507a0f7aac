#pragma once

#include <cstdint>
#include <vector>

#include "worker/collective/collective.h"
#include "worker/gossip/model.h"
#include "worker/gossip/model_rows.h"

namespace fedflock {

// One worker's part in three batches that run in this order: transfers, mixes and updates. Nothing
// in a batch depends on anything else in it.
struct Stage {
  struct Transfer {
    int peer = 0;
    Model model;
  };
  struct Term {
    Model model;
    float weight = 0;
  };
  struct Mix {
    MixRule rule;
    // It takes the next so many of `terms`.
    int32_t terms = 0;
    Model out;
  };
  struct Update {
    int32_t node = 0;
    int32_t rows = 0;
    int64_t number = 0;
    Model start;
    Model out;
  };

  // Both ends list the transfers between them in the same order.
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
  std::vector<Term> terms;
  std::vector<Mix> mixes;
  std::vector<Update> updates;
};

// Runs stages on a worker's rows. The arguments must outlive it.
class StageRunner {
 public:
  // Phases are entered on `clock`.
  StageRunner(const RowFormat& format, ModelRows& rows, Versions& versions, Collective& collective,
              Device& device, Device& clock)
      : format_(format),
        rows_(rows),
        versions_(versions),
        collective_(collective),
        device_(device),
        clock_(clock) {}

  // Gives each result its row, and leaves the stage empty.
  absl::Status Run(Stage& stage, double lr_factor);

 private:
  absl::Status Transfer(Stage& stage);
  absl::Status Mix(Stage& stage);
  absl::Status Train(Stage& stage, double lr_factor);
  // The row of `out`: that of `input`, if nothing else will read it.
  int32_t Place(const Model& out, const Model& input);

  const RowFormat& format_;
  ModelRows& rows_;
  Versions& versions_;
  Collective& collective_;
  Device& device_;
  Device& clock_;
  // Kept for their memory.
  std::vector<MixTerm> terms_;
  std::vector<RowMix> mixes_;
  std::vector<Visit> visits_;
  std::vector<int32_t> outs_;
};

}  // namespace fedflock

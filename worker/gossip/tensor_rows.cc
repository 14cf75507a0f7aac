#include <ATen/TensorOperators.h>
#include <ATen/ops/isfinite.h>
#include <ATen/ops/maximum.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "worker/gossip/model_rows.h"
#include "worker/gossip/paged_matrix.h"
#include "worker/gossip/user_merge.h"

namespace fedflock {
namespace {

// Gathers an engine's results in a matrix of rows.
class Collector final : public ResultSink {
 public:
  explicit Collector(ModelState into) : into_(std::move(into)) {}

  void Add(int /*thread*/, const Positions& positions, const ModelState& states) override {
    into_.floats.index_copy_(0, positions.device, states.floats);
    if (states.integers.numel() > 0)
      into_.integers.index_copy_(0, positions.device, states.integers);
  }

 private:
  ModelState into_;
};

// Small learners, which have private floats and merges of their own, never come here.
class TensorRows final : public ModelRows {
 public:
  TensorRows(const RowContext& context, int64_t device_rows)
      : context_(context),
        format_(context.format),
        engine_(*context.engine.engine),
        device_(context.device),
        matrix_(device_rows, format_.size(), device_) {}

  absl::Status Reserve(int64_t rows) override { return matrix_.Reserve(rows); }
  int64_t rows_at_once() const override { return engine_.clients_in_flight(); }
  at::Tensor Read(absl::Span<const int32_t> rows) override { return matrix_.Read(rows); }
  void Write(absl::Span<const int32_t> rows, const at::Tensor& values) override {
    matrix_.Write(rows, values);
  }

  absl::Status Mix(absl::Span<const RowMix> mixes) override {
    std::vector sorted(mixes.begin(), mixes.end());
    std::ranges::stable_sort(sorted, std::greater(),
                             [](const RowMix& mix) { return mix.terms.size(); });
    for (int64_t first = 0; first < std::ssize(sorted); first += rows_at_once())
      MixSome(absl::MakeSpan(sorted).subspan(first, rows_at_once()));
    return absl::OkStatus();
  }

  absl::Status Train(absl::Span<const Visit> visits, absl::Span<const int32_t> outs,
                     double lr_factor) override {
    while (!visits.empty()) {
      const size_t count = std::min<size_t>(visits.size(), rows_at_once());
      RETURN_IF_ERROR(TrainSome(visits.first(count), outs.first(count), lr_factor));
      visits.remove_prefix(count);
      outs.remove_prefix(count);
    }
    return absl::OkStatus();
  }

  UpdateLog TakeLog() override {
    UpdateLog log;
    for (const auto& [visits, figures, kept] : std::exchange(trained_, {}))
      log.Record(context_.job, visits, figures.Wait(), kept.Wait().const_data_ptr<bool>());
    return log;
  }

  absl::Status Predict(const Table& table, absl::Span<const Query> queries,
                       OutputSink sink) override {
    for (int64_t first = 0; first < std::ssize(queries); first += rows_at_once()) {
      const absl::Span<const Query> some = queries.subspan(first, rows_at_once());
      std::vector renumbered(some.begin(), some.end());
      const at::Tensor models = Gather(absl::MakeSpan(renumbered), &Query::state_row);
      const auto predict = [&] {
        return engine_.Predict(format_.StatesOf(models), table, renumbered,
                               [&](int thread, int64_t query, absl::Span<const float> outputs) {
                                 sink(thread, first + query, outputs);
                               });
      };
      RETURN_IF_ERROR(context_.engine.WithinMemory(predict, device_, context_.notes));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Extremes> Largest(absl::Span<const int32_t> rows) override {
    const StateLayout& layout = format_.layout();
    Extremes largest(layout);
    at::Tensor floats =
        at::zeros({layout.float_size()}, at::dtype(at::kFloat).device(device_.torch()));
    at::Tensor integers = UploadAll(largest.integers, device_);
    ForEachStack(rows, [&](const ModelState& some) {
      floats = at::maximum(floats, some.floats.abs().amax(0));
      if (integers.numel() > 0) integers = at::maximum(integers, some.integers.amax(0));
    });
    floats = device_.Download(floats).Wait();
    for (size_t tensor = 0; tensor < largest.magnitudes.size(); ++tensor) {
      const TensorPlace& place = layout.places()[tensor];
      if (!place.is_integer())
        largest.magnitudes[tensor] =
            floats.narrow(0, place.offset, place.extent).max().item<float>();
    }
    integers = device_.Download(integers).Wait();
    std::copy_n(integers.const_data_ptr<int64_t>(), integers.numel(), largest.integers.begin());
    return largest;
  }

  absl::StatusOr<at::Tensor> SumRounded(absl::Span<const int32_t> rows,
                                        absl::Span<const double> scales) override {
    std::vector<double> of_each(format_.layout().float_size());
    for (size_t tensor = 0; tensor < scales.size(); ++tensor) {
      const TensorPlace& place = format_.layout().places()[tensor];
      if (!place.is_integer()) std::fill_n(&of_each[place.offset], place.extent, scales[tensor]);
    }
    const at::Tensor factors = UploadAll(of_each, device_);
    at::Tensor sums = factors.new_zeros(factors.sizes(), at::kLong);
    ForEachStack(rows, [&](const ModelState& some) {
      sums.add_((some.floats * factors).round_().to(at::kLong).sum(0));
    });
    return sums;
  }

  absl::StatusOr<std::vector<double>> SquaredDistances(absl::Span<const int32_t> rows,
                                                       const at::Tensor& mean) override {
    std::vector<PendingCopy> sums;
    ForEachStack(rows, [&](const ModelState& some) {
      const at::Tensor offsets = some.floats.sub_(format_.StatesOf(mean).floats);
      sums.push_back(device_.Download(offsets.narrow(1, 0, format_.layout().parameter_size())
                                          .to(at::kDouble)
                                          .square_()
                                          .sum(1)));
    });
    std::vector<double> squares;
    for (const PendingCopy& some : sums)
      std::copy_n(some.Wait().const_data_ptr<double>(), some.host.numel(),
                  std::back_inserter(squares));
    return squares;
  }

 private:
  template <typename Use>
  void ForEachStack(absl::Span<const int32_t> rows, Use use) {
    for (size_t first = 0; first < rows.size(); first += rows_at_once())
      use(format_.StatesOf(Read(rows.subspan(first, rows_at_once()))));
  }

  struct Trained {
    std::vector<Visit> visits;
    PendingCopy figures;
    PendingCopy kept;
  };

  // Reads each item's `row`, and points the item to its place in the result.
  template <typename Item>
  at::Tensor Gather(absl::Span<Item> items, int64_t Item::* row) {
    std::vector<int32_t> rows;
    for (Item& item : items)
      rows.push_back(static_cast<int32_t>(std::exchange(item.*row, std::ssize(rows))));
    return Read(rows);
  }

  absl::Status TrainSome(absl::Span<const Visit> visits, absl::Span<const int32_t> outs,
                         double lr_factor) {
    std::vector renumbered(visits.begin(), visits.end());
    const at::Tensor starts = Gather(absl::MakeSpan(renumbered), &Visit::start_row);
    const ModelState states = format_.StatesOf(starts);
    const at::Tensor results = starts.clone();
    Collector collector(format_.StatesOf(results));
    const auto train = [&] {
      return engine_.Train({renumbered, states, lr_factor, context_.cancelled}, collector);
    };
    ASSIGN_OR_RETURN(const at::Tensor figures,
                     context_.engine.WithinMemory(train, device_, context_.notes));
    const at::Tensor kept = at::isfinite(format_.StatesOf(results).floats).all(1);
    Write(outs, at::where(kept.unsqueeze(1), results, starts));
    trained_.push_back({std::move(renumbered), device_.Download(figures), device_.Download(kept)});
    return absl::OkStatus();
  }

  // The rows and weights of term number `term`, of those mixes that have one.
  std::pair<at::Tensor, at::Tensor> ReadTerms(absl::Span<const RowMix> mixes, size_t term) {
    std::vector<int32_t> rows;
    std::vector<float> weights;
    for (const RowMix& mix : mixes) {
      if (term >= mix.terms.size()) break;
      rows.push_back(mix.terms[term].row);
      weights.push_back(mix.terms[term].weight);
    }
    return {Read(rows), UploadAll(weights, device_).unsqueeze(1)};
  }

  // Those with the most terms come first. A run's mixes are all of one kind.
  void MixSome(absl::Span<const RowMix> mixes) {
    const bool by_user = mixes[0].rule.kind == MixRule::Kind::kUser;
    const bool whole = by_user || mixes[0].rule.kind == MixRule::Kind::kSum;
    const auto [own, own_weights] = ReadTerms(mixes, 0);
    const at::Tensor parameters =
        by_user ? user_merge_.value().Parameters(mixes, own, ReadTerms(mixes, 1).first)
                : at::Tensor();
    const at::Tensor sums = whole ? own : own.clone();
    format_.StatesOf(sums).floats.mul_(own_weights);
    for (size_t term = 1; term < mixes[0].terms.size(); ++term) {
      const auto [rows, weights] = ReadTerms(mixes, term);
      const ModelState sum = format_.StatesOf(sums.narrow(0, 0, rows.size(0)));
      const ModelState added = format_.StatesOf(rows);
      sum.floats.addcmul_(added.floats, weights);
      if (sum.integers.numel() > 0) sum.integers.copy_(at::maximum(sum.integers, added.integers));
    }
    if (by_user) own.narrow(1, 0, parameters.size(1)).copy_(parameters);
    if (!whole) {
      const at::Tensor chosen = UploadAll(ChosenElements(mixes), device_);
      own.view(-1).index_copy_(0, chosen, sums.view(-1).index_select(0, chosen));
    }
    std::vector<int32_t> outs;
    for (const RowMix& mix : mixes) outs.push_back(mix.out);
    Write(outs, own);
  }

  // The elements of the mixes' parts or samples, in a matrix with a row for each.
  std::vector<int64_t> ChosenElements(absl::Span<const RowMix> mixes) const {
    std::vector<int64_t> elements;
    for (int64_t i = 0; i < std::ssize(mixes); ++i) {
      const auto add = [&](absl::Span<const int32_t> offsets) {
        for (const int32_t offset : offsets) elements.push_back(i * format_.size() + offset);
      };
      const MixRule& rule = mixes[i].rule;
      rule.kind == MixRule::Kind::kPart ? add(format_.PartOffsets(rule.key))
                                        : add(format_.SampleOffsets(rule.node, rule.key));
    }
    return elements;
  }

  const RowContext context_;
  const RowFormat& format_;
  Engine& engine_;
  Device& device_;
  const std::optional<UserMerge> user_merge_ = UserMerge::Of(context_);
  PagedMatrix matrix_;
  std::vector<Trained> trained_;
};

}  // namespace

std::unique_ptr<ModelRows> MakeTensorRows(const RowContext& context, int64_t device_rows) {
  return std::make_unique<TensorRows>(context, device_rows);
}

}  // namespace fedflock

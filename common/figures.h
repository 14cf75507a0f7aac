#pragma once

#include <cmath>
#include <string_view>

#include "proto/messages.pb.h"

// The named figures in a round's metrics.
namespace fedflock {

inline void AddFigure(std::string_view name, double value, pb::RoundMetrics& round) {
  pb::RoundMetrics::Figure& figure = *round.add_figures();
  figure.set_name(name);
  figure.set_value(value);
}

// These two are for `RoundMetrics` and `Report::Round`.
template <typename Round>
void AddMeasure(std::string_view name, double value, Round& round) {
  pb::RoundMetrics::Figure& measure = *round.add_measures();
  measure.set_name(name);
  measure.set_value(value);
}

template <typename Round>
void AddCount(std::string_view name, int64_t value, Round& round) {
  pb::RoundMetrics::Count& count = *round.add_counts();
  count.set_name(name);
  count.set_value(value);
}

// Whether it is of a gossip figure's spread over the nodes.
inline bool IsSpread(std::string_view name) {
  return name.ends_with("_std") || name.ends_with("_min") || name.ends_with("_max");
}

// NaN where the round has none of that name.
inline double FigureOf(const pb::RoundMetrics& round, std::string_view name) {
  for (const pb::RoundMetrics::Figure& figure : round.figures()) {
    if (figure.name() == name) return figure.value();
  }
  return NAN;
}

}  // namespace fedflock

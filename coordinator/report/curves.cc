#include "coordinator/report/curves.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "common/shape.h"

namespace fedflock {

double Rounded(double value) { return absl::SimpleAtod(absl::StrCat(value), &value) ? value : NAN; }

void Curves::Point::Merge(const Point& later) {
  low = count == 0 ? later.low : std::min(low, later.low);
  high = count == 0 ? later.high : std::max(high, later.high);
  count += later.count;
  round_sum += later.round_sum;
  sum += later.sum;
  last_round = later.last_round;
}

std::vector<Curves::Point> Curves::Thinned(const std::vector<Point>& points, size_t factor) {
  std::vector<Point> fewer(CeilDiv(std::ssize(points), static_cast<int64_t>(factor)));
  for (size_t i = 0; i < points.size(); ++i) fewer[i / factor].Merge(points[i]);
  return fewer;
}

void Curves::Series::Add(int64_t round, double value) {
  latest = value;
  if (std::isnan(value) || std::isinf(value)) return;
  if (points.empty() || points.back().count >= values_per_point) {
    if (points.size() == kMaxPoints) {
      points = Thinned(points, 2);
      values_per_point *= 2;
    }
    points.emplace_back();
  }
  points.back().Merge({1, static_cast<double>(round), value, value, value, round});
}

void Curves::Add(const Json& row) {
  last_round_ = row.value("round", last_round_ + 1);
  for (auto field = row.begin(); field != row.end(); ++field) {
    const std::string& name = field.key();
    if (name == "round" || !(field->is_number() || field->is_null())) continue;
    const double value = field->is_null() ? NAN : field->get<double>();
    figures_[name].Add(last_round_, value);
    if (name == "seconds" || name == "clients" || name == "examples" || name == "bytes_sent") {
      Series& total = totals_[name];
      total.Add(last_round_, total.latest + value);
    }
    if (name == "simulated_seconds") totals_[name].Add(last_round_, value);
  }
}

std::map<std::string, double> Curves::Latest() const {
  std::map<std::string, double> latest;
  for (const auto& [name, series] : figures_) latest[name] = series.latest;
  return latest;
}

double Curves::Total(const std::string& name) const {
  return totals_.contains(name) ? totals_.at(name).latest : 0;
}

Json Curves::ToJson(size_t max_points) const {
  const auto shown = [&](const Series& series) {
    return Thinned(series.points,
                   CeilDiv(std::ssize(series.points), static_cast<int64_t>(max_points)));
  };
  Json json{{"figures", Json::object()}, {"totals", Json::object()}};
  for (const auto& [name, series] : figures_) {
    if (series.points.empty() || name.ends_with("_std")) continue;
    const std::vector<Point> points = shown(series);
    std::vector<double> rounds, values, lows, highs;
    for (const Point& point : points) {
      rounds.push_back(point.round_sum / point.count);
      values.push_back(Rounded(point.sum / point.count));
      if (points[0].count == 1) continue;
      lows.push_back(Rounded(point.low));
      highs.push_back(Rounded(point.high));
    }
    Json& curve = json["figures"][name] = {{"round", rounds}, {"value", values}};
    if (!lows.empty()) curve.update({{"low", lows}, {"high", highs}});
  }
  for (const auto& [name, series] : totals_) {
    std::vector<double> rounds{0}, values{0};
    for (const Point& point : series.points.empty() ? series.points : shown(series)) {
      rounds.push_back(point.last_round);
      values.push_back(point.high);
    }
    json["totals"][name] = {{"round", rounds}, {"value", values}};
  }
  return json;
}

}  // namespace fedflock

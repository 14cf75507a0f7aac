#include "worker/collective/collective.h"

#include <ATen/ops/arange.h>
#include <gtest/gtest.h>

#include <thread>

namespace fedflock {
namespace {

class Ranks {
 public:
  explicit Ranks(int count, const std::string& last_token = "token") {
    std::vector<std::string> addresses;
    for (int rank = 0; rank < count; ++rank) {
      networks_.push_back(
          PeerNetwork::Start("127.0.0.1", rank == count - 1 ? last_token : "token").value());
      addresses.push_back(absl::StrCat("127.0.0.1:", networks_.back()->port()));
    }
    for (int rank = 0; rank < count; ++rank)
      groups_.push_back(networks_[rank]->Join(1, rank, addresses));
  }
  ~Ranks() {
    for (const auto& group : groups_) group->Abort();
  }

  PeerGroup& group(int rank) { return *groups_[rank]; }
  absl::Status AllReduce(int rank, const at::Tensor& values) { return Of(rank)->AllReduce(values); }
  std::unique_ptr<Collective> Of(int rank) { return MakePeerCollective(groups_[rank], cpu_); }

 private:
  Device cpu_;
  std::vector<std::unique_ptr<PeerNetwork>> networks_;
  std::vector<std::shared_ptr<PeerGroup>> groups_;
};

TEST(PeerCollective, SumsExactlyAtEverySize) {
  for (const int count : {2, 3, 5}) {
    Ranks ranks(count);
    std::vector<std::jthread> threads;
    threads.reserve(count);
    for (int rank = 0; rank < count; ++rank) {
      threads.emplace_back([&, rank] {
        for (const int64_t size : {1, 7, 20'000, 32'768, 250'001}) {
          const at::Tensor ramp = at::arange(size, at::kLong).mul_(-(int64_t{1} << 40) - 1);
          const at::Tensor values = ramp.mul(rank + 1);
          ASSERT_EQ(ranks.AllReduce(rank, values), absl::OkStatus());
          EXPECT_TRUE(values.equal(ramp.mul(count * (count + 1) / 2)));
        }
      });
    }
  }
}

TEST(PeerCollective, ExchangesAroundARing) {
  Ranks ranks(3);
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (int rank = 0; rank < 3; ++rank) {
    threads.emplace_back([&, rank] {
      const at::Tensor ramp = at::arange(100'001, at::kFloat);
      const at::Tensor received = ramp.new_zeros(ramp.sizes());
      const int before = (rank + 2) % 3;
      ASSERT_EQ(ranks.Of(rank)->Exchange({{(rank + 1) % 3, ramp.add(rank)}}, {{before, received}}),
                absl::OkStatus());
      EXPECT_TRUE(received.equal(ramp.add(before)));
    });
  }
}

TEST(PeerCollective, AbortEndsAWait) {
  Ranks ranks(2);
  std::jthread waiter([&] { EXPECT_FALSE(ranks.AllReduce(0, at::arange(3, at::kLong)).ok()); });
  ASSERT_TRUE(ranks.group(1).Receive(0, 24, [](size_t, std::string_view) {}).ok());
  ranks.group(0).Abort();
}

TEST(PeerNetwork, RefusesAnotherToken) {
  Ranks ranks(2, "other");
  absl::Status status;
  for (int i = 0; i < 1000 && status.ok(); ++i)
    status = ranks.group(1).Send(0, std::string(100'000, 'x'));
  EXPECT_NE(status.message().find("credentials were rejected"), std::string::npos) << status;
}

}  // namespace
}  // namespace fedflock

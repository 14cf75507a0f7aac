#include <gmock/gmock.h>

#include <fstream>

#include "common/data/safetensors.h"
#include "common/host.h"
#include "common/random.h"
#include "tests/temp_folder.h"

namespace fedflock {
namespace {

TEST(BlobStore, AnswersOnlyToHashes) {
  const TempFolder folder;
  const BlobStore blobs = BlobStore::Open(folder.path()).value();
  std::ofstream(folder.path() / "credentials") << "secret";
  const std::string hash = blobs.Put({"a", "bc"}).value();
  EXPECT_EQ(hash, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(blobs.Map(hash).value().bytes(), "abc");
  EXPECT_TRUE(absl::IsNotFound(blobs.Map("../credentials").status()));
}

TEST(BlobStore, TrimsOldBlobsAndKeepsRecentOnes) {
  const TempFolder folder;
  const BlobStore blobs = BlobStore::Open(folder.path()).value();
  const std::string old = blobs.Put({"old"}).value();
  const std::string recent = blobs.Put({"recent"}).value();
  fs::last_write_time(folder.path() / "blobs" / old,
                      fs::file_time_type::clock::now() - std::chrono::days(2));
  blobs.Trim(1);
  EXPECT_FALSE(blobs.Contains(old));
  EXPECT_TRUE(blobs.Contains(recent));
}

TEST(Safetensors, AlignsEveryTypeAndRefusesEveryCut) {
  const TempFolder folder;
  const BlobStore blobs = BlobStore::Open(folder.path()).value();
  const std::vector<int64_t> numbers{-1, (int64_t{1} << 60) + 1};
  TensorFile file;
  file.tensors = {{"a", {DType::kU8, {3}, "xyz"}},
                  {"b", {DType::kI64, {2}, BytesOf<int64_t>(numbers)}}};
  const MappedFile mapped = blobs.Map(PutTensors(file, blobs).value()).value();
  const auto read = ParseSafetensors(mapped.bytes()).value().tensors.at("b").As<int64_t>();
  EXPECT_EQ(reinterpret_cast<uintptr_t>(read.data()) % sizeof(int64_t), 0);
  EXPECT_THAT(read, testing::ElementsAreArray(numbers));
  for (size_t size = 0; size < mapped.bytes().size(); ++size) {
    EXPECT_TRUE(absl::IsInvalidArgument(ParseSafetensors(mapped.bytes().substr(0, size)).status()));
  }
}

TEST(Host, RespectsContainerLimits) {
  const TempFolder groups;
  std::ofstream(groups.path() / "cpu.max") << "max 100000\n";
  EXPECT_EQ(UsableCores(groups.path()), UsableCores(groups.path() / "absent"));
  std::ofstream(groups.path() / "cpu.max") << "50000 100000\n";
  std::ofstream(groups.path() / "memory.max") << "1048576\n";
  EXPECT_EQ(UsableCores(groups.path()), 1);
  EXPECT_EQ(UsableMemoryBytes(groups.path()), 1048576);
}

TEST(RandomStream, EveryPartOfTheKeyMatters) {
  const std::set<uint64_t> draws{RandomStream(1, Purpose::kShuffle, {2, 3}).Bits(),
                                 RandomStream(2, Purpose::kShuffle, {2, 3}).Bits(),
                                 RandomStream(1, Purpose::kDropout, {2, 3}).Bits(),
                                 RandomStream(1, Purpose::kShuffle, {3, 2}).Bits(),
                                 RandomStream(1, Purpose::kShuffle, {2, 3, 0}).Bits()};
  EXPECT_EQ(draws.size(), 5);
}

TEST(RandomStream, ShufflesEvenly) {
  std::map<std::vector<int>, int> counts;
  for (int client = 0; client < 6000; ++client) {
    std::vector<int> order{0, 1, 2};
    RandomStream(1, Purpose::kShuffle, {client}).Shuffle(absl::MakeSpan(order));
    ++counts[order];
  }
  EXPECT_EQ(counts.size(), 6);
  for (const auto& [order, count] : counts) EXPECT_NEAR(count, 1000, 120);
}

}  // namespace
}  // namespace fedflock

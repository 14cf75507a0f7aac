#pragma once

#include <ucontext.h>

#include <bit>
#include <cassert>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <deque>
#include <vector>

// Takes the place of worker/kernels/intrinsics.cuh, so that kernels run on a CPU. Each thread of a
// block is a coroutine. It is stricter than a GPU: a warp runs as far ahead of the others as it
// may, and an asynchronous copy spoils its target at once and fills it as late as it may.

#define FEDFLOCK_KERNEL(name, threads, ...)                                             \
  extern "C" void name(int blocks, int rows, int shared_bytes, const void* arguments) { \
    emulation::RunGrid(blocks, rows, threads, shared_bytes, [&] {                       \
      __VA_ARGS__::Run(*static_cast<const __VA_ARGS__::Arguments*>(arguments));         \
    });                                                                                 \
  }
#define FEDFLOCK_INLINE inline
#define FEDFLOCK_UNROLL
#define FEDFLOCK_NO_UNROLL
#define FEDFLOCK_UNROLL_SOME
#define FEDFLOCK_GLOBAL

namespace emulation {

struct Copy {
  const void* from;
  char* to;
};

struct Thread {
  enum class State { kRunning, kAtBarrier, kDone };

  ucontext_t context;
  State state;
  unsigned exchanges;
  std::deque<std::vector<Copy>> copies;
  std::vector<char> stack = std::vector<char>(256 << 10);
};

struct Grid {
  unsigned blocks, rows, threads;
  unsigned block, row, thread;
  ucontext_t scheduler;
  std::deque<Thread> all;
  std::vector<char> shared;
  // What the running warp's lanes offer. Two, since a lane may be one exchange ahead.
  uint32_t offers[2][32][6];
  void (*body)(const void*);
  const void* closure;
};
static Grid grid;

inline Thread& Self() { return grid.all[grid.thread]; }
inline void Yield() { swapcontext(&Self().context, &grid.scheduler); }

inline void RunBlock() {
  for (unsigned i = 0; i < grid.threads; ++i) {
    Thread& thread = grid.all[i];
    thread.state = Thread::State::kRunning;
    thread.exchanges = 0;
    thread.copies.assign(1, {});
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack.data(), 0, thread.stack.size()};
    thread.context.uc_link = &grid.scheduler;
    makecontext(
        &thread.context,
        [] {
          grid.body(grid.closure);
          Self().state = Thread::State::kDone;
        },
        0);
  }
  for (bool waiting = true; waiting;) {
    for (unsigned first = 0; first < grid.threads; first += 32) {
      while (grid.all[first].state == Thread::State::kRunning) {
        for (grid.thread = first; grid.thread < first + 32; ++grid.thread) {
          swapcontext(&grid.scheduler, &Self().context);
          assert(Self().state == grid.all[first].state && "a warp's lanes must stay together");
        }
      }
      assert(grid.all[first].state == grid.all[0].state && "all warps must reach a barrier");
    }
    waiting = grid.all[0].state == Thread::State::kAtBarrier;
    for (unsigned i = 0; i < grid.threads; ++i) grid.all[i].state = Thread::State::kRunning;
  }
}

template <typename Body>
void RunGrid(int blocks, int rows, int threads, int shared_bytes, Body body) {
  assert(blocks > 0 && rows > 0 && threads <= 1024);
  grid.blocks = blocks, grid.rows = rows, grid.threads = threads;
  if (grid.all.size() < grid.threads) grid.all.resize(threads);
  grid.body = [](const void* closure) { (*static_cast<const Body*>(closure))(); };
  grid.closure = &body;
  for (grid.row = 0; grid.row < grid.rows; ++grid.row) {
    for (grid.block = 0; grid.block < grid.blocks; ++grid.block) {
      grid.shared.assign(shared_bytes, '\xff');
      RunBlock();
    }
  }
}

// Returns what each lane of the warp offers.
inline const auto& Share(std::initializer_list<uint32_t> words) {
  auto& offers = grid.offers[Self().exchanges++ % 2];
  std::copy(words.begin(), words.end(), offers[grid.thread % 32]);
  Yield();
  return offers;
}

inline void CheckAligned(const void* address, int bytes) {
  assert(reinterpret_cast<uintptr_t>(address) % bytes == 0);
}

// `product` multiplies what a word of each operand holds.
template <typename Product>
void Multiply(const uint32_t (&left)[4], const uint32_t (&right)[2], float (&sums)[4],
              Product product) {
  const auto& lanes = Share({left[0], left[1], left[2], left[3], right[0], right[1]});
  const unsigned lane = grid.thread % 32;
  for (unsigned i = 0; i < 4; ++i) {
    double sum = sums[i];
    for (unsigned k = 0; k < 8; ++k) {
      sum += product(lanes[lane / 4 * 4 + k % 4][k / 4 * 2 + i / 2],
                     lanes[(lane % 4 * 2 + i % 2) * 4 + k % 4][4 + k / 4]);
    }
    sums[i] = static_cast<float>(sum);
  }
}

}  // namespace emulation

namespace fedflock::kernels {

inline int GridRow() { return emulation::grid.row; }
inline int GridRows() { return emulation::grid.rows; }
inline unsigned BlockInRow() { return emulation::grid.block; }
inline unsigned ThreadInBlock() { return emulation::grid.thread; }
inline unsigned ThreadInRow() { return BlockInRow() * emulation::grid.threads + ThreadInBlock(); }
inline unsigned ThreadsInRow() { return emulation::grid.blocks * emulation::grid.threads; }

inline float FloatOf(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t BitsOf(float value) { return std::bit_cast<uint32_t>(value); }
inline int64_t Nearest(double value) { return std::llrint(value); }

inline uint32_t PickBytes(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t picked = 0;
  for (int i = 0; i < 4; ++i)
    picked |= ((uint64_t{high} << 32 | low) >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return picked;
}

// To the nearest even value without the lowest `bits`.
inline uint32_t Rounded(float value, int bits) {
  const uint32_t all = BitsOf(value);
  return (std::isnan(value) ? 0x7fffffff : all + (1 << (bits - 1)) - 1 + (all >> bits & 1)) >>
         bits << bits;
}
inline uint32_t PackBf16(float low, float high) {
  return Rounded(high, 16) | Rounded(low, 16) >> 16;
}
inline uint32_t RoundToTf32(float value) { return Rounded(value, 13); }

inline float Larger(float a, float b) { return std::isnan(a) || a > b ? a : b; }

template <typename T>
T* Kept(T* address) {
  return address;
}

inline const char* Advanced(const char* address, int count, int size) {
  return address + int64_t{count} * size;
}

template <int kBytes>
void LoadWords(const void* from, uint32_t* words, bool wanted = true) {
  std::fill_n(words, (kBytes + 3) / 4, 0);
  if (!wanted) return;
  emulation::CheckAligned(from, kBytes);
  std::memcpy(words, from, kBytes);
}
template <int kBytes>
void StoreWords(const uint32_t* words, void* to) {
  emulation::CheckAligned(to, kBytes);
  std::memcpy(to, words, kBytes);
}

template <typename T>
void AtomicAdd(T* sum, T value) {
  __atomic_fetch_add(sum, value, __ATOMIC_RELAXED);
}
inline void AtomicMax(uint32_t* largest, uint32_t value) { *largest = std::max(*largest, value); }

inline uint32_t Exchange(uint32_t value, int mask) {
  return emulation::Share({value})[ThreadInBlock() % 32 ^ mask][0];
}

inline void MultiplyBf16(const uint32_t (&left)[4], const uint32_t (&right)[2], float (&sums)[4]) {
  emulation::Multiply(left, right, sums, [](uint32_t a, uint32_t b) {
    return double{FloatOf(a << 16)} * FloatOf(b << 16) +
           double{FloatOf(a >> 16 << 16)} * FloatOf(b >> 16 << 16);
  });
}
inline void MultiplyTf32(const uint32_t (&left)[4], const uint32_t (&right)[2], float (&sums)[4]) {
  emulation::Multiply(left, right, sums, [](uint32_t a, uint32_t b) {
    return double{FloatOf(a >> 13 << 13)} * FloatOf(b >> 13 << 13);
  });
}

inline char* SharedMemory() { return emulation::grid.shared.data(); }
inline void AwaitBlock() {
  emulation::Self().state = emulation::Thread::State::kAtBarrier;
  emulation::Yield();
}

template <bool kTransposed>
void LoadMatrices(const char* line, uint32_t (&words)[4]) {
  emulation::CheckAligned(line, 16);
  uint32_t own[4];
  std::memcpy(own, line, sizeof own);
  const auto& lines = emulation::Share({own[0], own[1], own[2], own[3]});
  const unsigned member = ThreadInBlock() % 32 / 4;
  const unsigned quarter = ThreadInBlock() % 4;
  for (unsigned i = 0; i < 4; ++i) {
    const auto* pair = &lines[i * 8 + 2 * quarter];
    words[i] = kTransposed ? PickBytes(pair[0][member / 2], pair[1][member / 2],
                                       member % 2 == 0 ? 0x5410 : 0x7632)
                           : lines[i * 8 + member][quarter];
  }
}

template <bool kReused>
void StartCopy(const void* from, bool wanted, char* to) {
  alignas(16) static constexpr char kZeros[16] = {};
  assert(to >= SharedMemory() && to + 16 <= SharedMemory() + emulation::grid.shared.size());
  emulation::CheckAligned(from, 16);
  emulation::CheckAligned(to, 16);
  std::memset(to, 0xff, 16);
  emulation::Self().copies.back().push_back({wanted ? from : kZeros, to});
}
inline void EndCopyGroup() { emulation::Self().copies.emplace_back(); }
template <int kLeft>
void AwaitCopyGroups() {
  for (auto& groups = emulation::Self().copies; groups.size() > kLeft + 1; groups.pop_front()) {
    for (const auto& [from, to] : groups.front()) std::memcpy(to, from, 16);
  }
}

}  // namespace fedflock::kernels

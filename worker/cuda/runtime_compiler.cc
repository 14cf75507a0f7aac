#include "worker/cuda/runtime_compiler.h"

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <map>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "common/files.h"
#include "common/sha256.h"
#include "worker/thread_pool.h"

namespace fedflock {
namespace {

// Without fused multiply-adds, the server step gives the same bits on every GPU.
constexpr std::array kOptions{"--std=c++20", "--device-as-default-execution-space", "--fmad=false"};

void Check(nvrtcResult result) {
  TORCH_CHECK(result == NVRTC_SUCCESS, "NVRTC: ", nvrtcGetErrorString(result));
}

std::string MachineCode(const std::string& source, const std::string& architecture) {
  std::vector<const char*> paths;
  std::vector<const char*> texts;
  for (const auto& [path, text] : KernelFiles()) {
    paths.push_back(path);
    texts.push_back(text);
  }
  nvrtcProgram program = nullptr;
  Check(nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", static_cast<int>(paths.size()),
                           texts.data(), paths.data()));
  const absl::Cleanup destroy = [&] { nvrtcDestroyProgram(&program); };
  const auto fetch = [&](auto get_size, auto get) {
    size_t size = 0;
    Check(get_size(program, &size));
    std::string bytes(size, '\0');
    Check(get(program, bytes.data()));
    return bytes;
  };
  std::vector options(kOptions.begin(), kOptions.end());
  options.push_back(architecture.c_str());
  TORCH_CHECK(nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()) ==
                  NVRTC_SUCCESS,
              "NVRTC cannot compile ", source, fetch(nvrtcGetProgramLogSize, nvrtcGetProgramLog));
  return fetch(nvrtcGetCUBINSize, nvrtcGetCUBIN);
}

class LoadedKernel final : public Kernel {
 public:
  LoadedKernel(const KernelCode& code, std::string machine_code)
      : threads_(code.threads),
        shared_bytes_(code.shared_bytes),
        machine_code_(std::move(machine_code)) {
    cudaLibrary_t library = nullptr;
    C10_CUDA_CHECK(cudaLibraryLoadData(&library, machine_code_.data(), nullptr, nullptr, 0, nullptr,
                                       nullptr, 0));
    library_.reset(library);
    C10_CUDA_CHECK(cudaLibraryGetKernel(&kernel_, library, "kernel"));
    C10_CUDA_CHECK(cudaKernelSetAttributeForDevice(kernel_,
                                                   cudaFuncAttributeMaxDynamicSharedMemorySize,
                                                   shared_bytes_, c10::cuda::current_device()));
  }

  void Launch(int64_t blocks, int64_t rows, const void* arguments) const override {
    void* parameters[] = {const_cast<void*>(arguments)};
    C10_CUDA_CHECK(cudaLaunchKernel(kernel_, dim3(blocks, rows), dim3(threads_), parameters,
                                    shared_bytes_, c10::cuda::getCurrentCUDAStream()));
  }

 private:
  const int threads_;
  const int shared_bytes_;
  const std::string machine_code_;
  std::unique_ptr<CUlib_st, decltype(&cudaLibraryUnload)> library_{nullptr, cudaLibraryUnload};
  cudaKernel_t kernel_ = nullptr;
};

class RuntimeCompiler final : public KernelCompiler {
 public:
  explicit RuntimeCompiler(const cudaDeviceProp& gpu)
      : gpu_(gpu), architecture_(absl::StrCat("--gpu-architecture=sm_", gpu.major, gpu.minor)) {
    int major = 0;
    int minor = 0;
    Check(nvrtcVersion(&major, &minor));
    std::string all =
        absl::StrCat(architecture_, ",", major, ".", minor, absl::StrJoin(kOptions, ","));
    for (const KernelFile& file : KernelFiles()) all += file.text;
    toolchain_ = Sha256Hex(all);
  }

  int multiprocessors() const override { return gpu_.multiProcessorCount; }
  bool has_tensor_cores() const override { return gpu_.major >= 8; }

  std::vector<const Kernel*> Compile(absl::Span<const KernelCode> codes) override {
    std::vector<const KernelCode*> missing;
    for (const KernelCode& code : codes) {
      if (loaded_[code.type] == nullptr && std::ranges::none_of(missing, [&](const auto* other) {
            return other->type == code.type;
          }))
        missing.push_back(&code);
    }
    std::vector<std::string> compiled(missing.size());
    ThreadPool pool(static_cast<int>(std::clamp<size_t>(
        std::min<size_t>(missing.size(), std::thread::hardware_concurrency()), 1, kMaxThreads)));
    const absl::Status status = pool.ForEach(
        std::ssize(missing), [&](int /*thread*/, int64_t i) { compiled[i] = Cached(*missing[i]); });
    TORCH_CHECK(status.ok(), status.message());
    for (size_t i = 0; i < missing.size(); ++i)
      loaded_[missing[i]->type] =
          std::make_unique<LoadedKernel>(*missing[i], std::move(compiled[i]));
    std::vector<const Kernel*> kernels;
    for (const KernelCode& code : codes) kernels.push_back(loaded_[code.type].get());
    return kernels;
  }

 private:
  // Each takes a few hundred megabytes.
  static constexpr size_t kMaxThreads = 16;

  // A file starts with the hash of the rest, so a damaged one is made again.
  std::string Cached(const KernelCode& code) const {
    const std::string source = absl::StrCat(
        "#include \"worker/kernels/all.cuh\"\nusing namespace fedflock::kernels;\n"
        "FEDFLOCK_KERNEL(kernel, ",
        code.threads, ", ", code.type, ")\n");
    const fs::path path = CacheFolder() / "kernels" / Sha256Hex(toolchain_ + source);
    if (const absl::StatusOr<MappedFile> file = MappedFile::Open(path); file.ok()) {
      const std::string_view hash = file->bytes().substr(0, toolchain_.size());
      const std::string_view rest = file->bytes().substr(hash.size());
      if (hash == Sha256Hex(rest)) return std::string(rest);
    }
    std::string machine_code = MachineCode(source, architecture_);
    // Without the cache, the next run only starts more slowly.
    if (MakeFolder(path.parent_path()).ok())
      WriteFileAtomically(path, Sha256Hex(machine_code) + machine_code).IgnoreError();
    return machine_code;
  }

  const cudaDeviceProp& gpu_;
  const std::string architecture_;
  // The hash of all that a kernel depends on, other than its own line.
  std::string toolchain_;
  std::map<std::string, std::unique_ptr<Kernel>> loaded_;
};

}  // namespace

std::unique_ptr<KernelCompiler> MakeRuntimeCompiler(const cudaDeviceProp& gpu) {
  return std::make_unique<RuntimeCompiler>(gpu);
}

}  // namespace fedflock

#include "tests/worker/emulated_gpu.h"

#include <dlfcn.h>

#include <cstdlib>
#include <map>

#include "absl/strings/str_format.h"
#include "common/files.h"
#include "tests/temp_folder.h"

namespace fedflock {
namespace {

class EmulatedKernel final : public Kernel {
 public:
  EmulatedKernel(void* symbol, int shared_bytes)
      : run_(reinterpret_cast<decltype(run_)>(symbol)), shared_bytes_(shared_bytes) {}

  void Launch(int64_t blocks, int64_t rows, const void* arguments) const override {
    run_(static_cast<int>(blocks), static_cast<int>(rows), shared_bytes_, arguments);
  }

 private:
  void (*run_)(int, int, int, const void*);
  int shared_bytes_;
};

class EmulatedGpu final : public Device, public KernelCompiler {
 public:
  at::Tensor Upload(const at::Tensor& host) override { return host.clone(); }
  std::string Name() const override { return "emulated GPU"; }
  KernelCompiler* kernels() override { return this; }
  int multiprocessors() const override { return 2; }
  bool has_tensor_cores() const override { return true; }

  std::vector<const Kernel*> Compile(absl::Span<const KernelCode> codes) override {
    std::string source =
        "#include \"worker/kernels/all.cuh\"\nusing namespace fedflock::kernels;\n";
    std::map<std::string, size_t> missing;
    for (size_t i = 0; i < codes.size(); ++i) {
      if (!loaded_.contains(codes[i].type) && missing.try_emplace(codes[i].type, i).second)
        absl::StrAppendFormat(&source, "FEDFLOCK_KERNEL(k%d, %d, %s)\n", i, codes[i].threads,
                              codes[i].type);
    }
    void* library = missing.empty() ? nullptr : Load(source);
    for (const auto& [type, i] : missing)
      loaded_.try_emplace(type, dlsym(library, absl::StrCat("k", i).c_str()),
                          codes[i].shared_bytes);
    std::vector<const Kernel*> kernels;
    for (const KernelCode& code : codes) kernels.push_back(&loaded_.at(code.type));
    return kernels;
  }

 private:
  void* Load(const std::string& source) {
    const fs::path stem = folder_.path() / absl::StrCat(loaded_.size());
    TORCH_CHECK(WriteFileAtomically(stem.string() + ".cc", source).ok());
    const std::string command = absl::StrFormat(
        "'%1$s' -std=c++20 -shared -fPIC -fvisibility-inlines-hidden -fno-gnu-unique -w "
        "-I '%2$s/tests/worker/emulated' -I '%2$s' -o '%3$s.so' '%3$s.cc'",
        FEDFLOCK_COMPILER, FEDFLOCK_SOURCE_DIR, stem.string());
    // NOLINTNEXTLINE(bugprone-command-processor): all of it comes from the build.
    TORCH_CHECK(std::system(command.c_str()) == 0, "cannot compile ", source);
    void* library = dlopen((stem.string() + ".so").c_str(), RTLD_NOW);
    TORCH_CHECK(library != nullptr, dlerror());
    return library;
  }

  TempFolder folder_;
  std::map<std::string, EmulatedKernel> loaded_;
};

}  // namespace

std::unique_ptr<Device> MakeEmulatedGpu() { return std::make_unique<EmulatedGpu>(); }

}  // namespace fedflock

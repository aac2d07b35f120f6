// Answers the few questions that autograd asks the CUDA driver, on a machine that has none.
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace {

const c10::Device gpu(c10::kCUDA, 0);

struct OneStream final : c10::impl::NoOpDeviceGuardImpl<c10::kCUDA> {
  c10::Device getDevice() const override { return gpu; }
  c10::Stream getStream(c10::Device) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, gpu);
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  // With one stream, no event has anything to wait for.
  void record(void**, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const c10::Stream&) const override {}
};

struct NoDriver final : at::CUDAHooksInterface {
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return false; }
};

}  // namespace

extern "C" void stand_in_for_the_driver() {
  c10::impl::device_guard_impl_registry[static_cast<int>(c10::kCUDA)].store(new OneStream);
  // PyTorch keeps its hooks in a static that has no setter.
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) NoDriver;
}

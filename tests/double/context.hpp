// A stack, and a place on it to resume from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

// GCC has no naked functions on AArch64. macOS, which builds with Clang, has deprecated ucontext.
#if defined(__aarch64__) && defined(__clang__)
#define CW_CLANG_ON_AARCH64
#elif !defined(__x86_64__)
#include <ucontext.h>
#endif

namespace chunkwise::host_double {

#ifdef __x86_64__

/// A shuffle takes a switch for each lane, so the double's speed is the speed of this.
/// swapcontext() would make a system call, and longjmp() would spoil the prediction of returns.
class Context {
 public:
  /// `entry` must never return.
  void start_at(void (*entry)(), std::span<std::byte> stack) {
    auto* const top = reinterpret_cast<std::uintptr_t*>(stack.data() + stack.size());
    top[-1] = 0;  // As if entry() had been called.
    top[-2] = reinterpret_cast<std::uintptr_t>(entry);
    saved_ = top - 2 - kSavedRegisters;
  }

  void switch_to(const Context& other) { swap(&saved_, other.saved_); }

 private:
  static constexpr int kSavedRegisters = 6;

  [[gnu::naked, gnu::noinline]] static void swap(void** /*save*/, void* /*resume*/) {
    asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
  }

  void* saved_ = nullptr;
};

#elif defined(CW_CLANG_ON_AARCH64)

/// The same for AArch64, where a function must preserve x19 to x29 and d8 to d15.
class Context {
 public:
  void start_at(void (*entry)(), std::span<std::byte> stack) {
    auto* const top = reinterpret_cast<std::uintptr_t*>(stack.data() + stack.size());
    top[-1] = reinterpret_cast<std::uintptr_t>(entry);  // In the place of x30, the return address.
    top[-2] = 0;                                        // In the place of x29, the caller's frame.
    saved_ = top - kSavedRegisters;
  }

  void switch_to(const Context& other) { swap(&saved_, other.saved_); }

 private:
  static constexpr int kSavedRegisters = 20;

  /// It returns through x16 and clears x30, so that entry() is seen to have no caller.
  [[gnu::naked, gnu::noinline]] static void swap(void** /*save*/, void* /*resume*/) {
    asm("stp x29, x30, [sp, #-16]!\n stp x27, x28, [sp, #-16]!\n stp x25, x26, [sp, #-16]!\n"
        "stp x23, x24, [sp, #-16]!\n stp x21, x22, [sp, #-16]!\n stp x19, x20, [sp, #-16]!\n"
        "stp d14, d15, [sp, #-16]!\n stp d12, d13, [sp, #-16]!\n stp d10, d11, [sp, #-16]!\n"
        "stp d8, d9, [sp, #-16]!\n"
        "mov x2, sp\n str x2, [x0]\n mov sp, x1\n"
        "ldp d8, d9, [sp], #16\n"
        "ldp d10, d11, [sp], #16\n ldp d12, d13, [sp], #16\n ldp d14, d15, [sp], #16\n"
        "ldp x19, x20, [sp], #16\n ldp x21, x22, [sp], #16\n ldp x23, x24, [sp], #16\n"
        "ldp x25, x26, [sp], #16\n ldp x27, x28, [sp], #16\n ldp x29, x16, [sp], #16\n"
        "mov x30, xzr\n ret x16");
  }

  void* saved_ = nullptr;
};

#else

class Context {
 public:
  void start_at(void (*entry)(), std::span<std::byte> stack) {
    getcontext(&saved_);
    saved_.uc_stack.ss_sp = stack.data();
    saved_.uc_stack.ss_size = stack.size();
    makecontext(&saved_, entry, 0);
  }

  void switch_to(const Context& other) { swapcontext(&saved_, &other.saved_); }

 private:
  ucontext_t saved_{};
};

#endif

}  // namespace chunkwise::host_double

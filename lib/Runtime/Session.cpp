//===- Session.cpp - A model for many callers -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Runtime/Session.h"

#include <mutex>
#include <pthread.h>

using namespace sparse_opt;

/// A number that changes in the child of a `fork`, without a system call.
static unsigned getProcessGeneration() {
  static unsigned generation = 0;
  [[maybe_unused]] static int registered =
      pthread_atfork(nullptr, nullptr, [] { ++generation; });
  return generation;
}

namespace {
/// Objects that no one is using.
template <typename T>
class Shelf {
public:
  /// Null if there is none.
  std::unique_ptr<T> take() {
    std::lock_guard lock(mutex);
    if (items.empty())
      return nullptr;
    std::unique_ptr<T> item = std::move(items.back());
    items.pop_back();
    return item;
  }

  /// Drops `item` if the shelf holds `limit` others.
  void put(std::unique_ptr<T> item, size_t limit = SIZE_MAX) {
    std::lock_guard lock(mutex);
    if (items.size() < limit)
      items.push_back(std::move(item));
  }

private:
  std::mutex mutex;
  std::vector<std::unique_ptr<T>> items;
};

/// A context's threads do not survive a `fork`, and destroying it in the child
/// would wait for them for ever.
class LocalContext {
public:
  LocalContext(const Model &model, int numThreads)
      : context(std::make_unique<ExecutionContext>(model, numThreads)) {}
  ~LocalContext() {
    if (isInherited())
      (void)context.release();
  }

  bool isInherited() const { return generation != getProcessGeneration(); }
  ExecutionContext *operator->() const { return context.get(); }

private:
  std::unique_ptr<ExecutionContext> context;
  unsigned generation = getProcessGeneration();
};
} // namespace

struct Session::Impl {
  Impl(Model model, int numThreads)
      : model(std::move(model)), numThreads(numThreads) {}

  std::unique_ptr<LocalContext> takeContext();

  Model model;
  int numThreads;
  /// Held through each call of a model with state.
  std::mutex turn;
  Shelf<LocalContext> contexts;
  Shelf<Results> results;
};

std::unique_ptr<LocalContext> Session::Impl::takeContext() {
  std::unique_ptr<LocalContext> idle = contexts.take();
  if (idle && !idle->isInherited())
    return idle;
  auto created = std::make_unique<LocalContext>(model, numThreads);
  if (idle)
    for (const std::string &name : model.getManifest().state)
      (*created)->setState(name, (*idle)->getState(name));
  return created;
}

Session::Session(Model model, int numThreads)
    : impl(std::make_shared<Impl>(std::move(model), numThreads)) {
  impl->contexts.put(impl->takeContext());
}

const Model &Session::getModel() const { return impl->model; }

std::shared_ptr<const Results> Session::run(const TensorMap &inputs,
                                            std::string_view entryPoint) const {
  // Callers may release thousands of results at once.
  constexpr size_t kMaxIdleResults = 4;
  std::unique_ptr<Results> idle = impl->results.take();
  std::shared_ptr<Results> results(
      idle ? idle.release() : new Results,
      [session = std::weak_ptr(impl)](Results *released) {
        std::unique_ptr<Results> owned(released);
        if (std::shared_ptr<Impl> alive = session.lock())
          alive->results.put(std::move(owned), kMaxIdleResults);
      });

  std::unique_lock turn(impl->turn, std::defer_lock);
  if (!impl->model.getManifest().state.empty())
    turn.lock();
  auto putBack = [&](LocalContext *context) {
    impl->contexts.put(std::unique_ptr<LocalContext>(context));
  };
  std::unique_ptr<LocalContext, decltype(putBack)> context(
      impl->takeContext().release(), putBack);
  (*context)->run(inputs, *results, entryPoint);
  return results;
}

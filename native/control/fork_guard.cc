#include "native/control/fork_guard.h"

#include <fcntl.h>
#include <pthread.h>

#include <mutex>
#include <set>

namespace collective::control {
namespace {

class OpenSockets {
 public:
  static OpenSockets& Get() {
    static auto* sockets = new OpenSockets;
    return *sockets;
  }

  void Track(int socket, bool open) {
    if (socket < 0) return;
    const std::lock_guard lock(mutex_);
    open ? void(sockets_.insert(socket)) : void(sockets_.erase(socket));
  }

 private:
  OpenSockets() {
    pthread_atfork([] { Get().mutex_.lock(); }, [] { Get().mutex_.unlock(); },
                   [] { Get().DisownAll(); });
  }

  void DisownAll() {
    const Descriptor nothing(open("/dev/null", O_RDWR));
    for (int socket : sockets_) nothing ? dup3(nothing.get(), socket, O_CLOEXEC) : close(socket);
    sockets_.clear();  // The child may give the numbers to other files, and fork again.
    mutex_.unlock();
  }

  std::mutex mutex_;
  std::set<int> sockets_;
};

}  // namespace

ForkGuard::ForkGuard(const Descriptor& socket) : socket_(socket.get()) {
  OpenSockets::Get().Track(socket_, true);
}

ForkGuard::~ForkGuard() { OpenSockets::Get().Track(socket_, false); }

}  // namespace collective::control

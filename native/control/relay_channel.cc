#include "native/control/relay_channel.h"

#include "native/core/pack.h"

namespace collective::control {

std::vector<std::string> RelayChannel::Gather(const std::string& bytes, const Wait& wait) {
  const size_t step = kMaxRoundBytes / group_.size() - 1;
  std::vector<std::string> all(group_.size());
  bool more = true;
  for (size_t offset = 0; more; offset += step) {
    const Span own = Span{0, bytes.size()}.Window(offset, step);
    // A part's first byte says whether another follows.
    const std::string part =
        (own.end() < bytes.size() ? "+" : ".") + bytes.substr(own.begin, own.length);
    std::vector<std::string> parts;
    try {
      parts = session_->Round(group_, part, wait);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kCancelled) throw;
      throw group_.CancelledInTransfer();
    }
    more = false;
    for (int r = 0; r < group_.size(); ++r) {
      more |= parts.at(r).at(0) == '+';
      all[r].append(parts[r], 1);
    }
  }
  return all;
}

}  // namespace collective::control

#pragma once

#include <memory>

#include "native/control/session.h"

namespace collective::control {

// Passes messages through the coordinator. It is for set-up, before there is a transport.
class RelayChannel {
 public:
  RelayChannel(std::shared_ptr<Session> session, Group group)
      : session_(std::move(session)), group_(std::move(group)) {}

  // Returns every rank's bytes.
  std::vector<std::string> Gather(const std::string& bytes, const Wait& wait);
  void Abort(const Error& error) { session_->Abort(group_, error); }

 private:
  const std::shared_ptr<Session> session_;
  const Group group_;
};

}  // namespace collective::control

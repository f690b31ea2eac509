// Who is admitted to a job, and what malformed control messages do.
#include <sys/socket.h>

#include <list>
#include <random>
#include <thread>

#include "native/control/session.h"
#include "native/core/digest.h"
#include "native/core/process.h"
#include "tests/native/ranks.h"

namespace collective::testing {
namespace {

using control::Greeting;
using control::Link;
using control::Message;

Descriptor ConnectWhenListening(const std::string& address) {
  for (std::string why_not;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    if (Descriptor socket = control::Connect(address, Wait(5), why_not)) return socket;
  }
}

TEST(Admission, StrangersAreTurnedAwayAndTheJobGoesOn) {
  const ReservedAddress address;
  InThreads(2, [&](int rank) {
    std::list<Descriptor> idle;
    if (rank == 1) {
      while (idle.size() < 200) idle.push_back(ConnectWhenListening(address.text));
      std::mt19937 random(3);
      for (int i = 0; i < 200; ++i) {
        std::string noise(random() % 64, 0);
        for (char& byte : noise) byte = static_cast<char>(random() % (i % 2 ? 256 : 12));
        if (i % 4 < 2) noise = Writer().Put<uint32_t>(noise.size()).bytes() + noise;
        send(ConnectWhenListening(address.text).get(), noise.data(), noise.size(), MSG_NOSIGNAL);
      }
      EXPECT_ERROR(Job({1, 2, address.text, "other", 30}), kPeerFailed, "belongs to another job");
      EXPECT_ERROR(Job({1, 3, address.text, "ours", 30}), kPeerFailed, "expects 3 workers, not 2");
    }
    EXPECT_EQ(Job({rank, 2, address.text, "ours", rank ? 5.0 : 30.0}).Exchange("hi").size(), 2);
  });
}

// The Python module signs with HMAC-SHA256. Any keyed function shows how signatures are used.
JobConfig WithToken(int rank, const std::string& address, const std::string& token) {
  JobConfig config{rank, 2, address, "", 30};
  if (!token.empty())
    config.sign = [token](const std::string& text) {
      return Concat(Digest().Add(token + text).value());
    };
  return config;
}

// Empty once the link has ended.
std::string NextFrame(Link& link) {
  for (const Wait wait(20); !wait.expired() && !link.ended();) {
    link.Flush();
    if (auto frame = link.Receive()) return *frame;
    pollfd watch = link.Watch();
    poll(&watch, 1, 1);
  }
  EXPECT_TRUE(link.ended());
  return "";
}

Message KindOf(const std::string& frame) { return Reader(frame).Get<Message>(); }
std::string TextOf(const std::string& frame) { return Reader(frame.substr(1)).Get<std::string>(); }

void SayHello(Link& link, Greeting& greeting) {
  link.Send(Message::kHello, control::kMagic, greeting.version, greeting.nonce, greeting.job,
            greeting.rank, greeting.num_workers);
  greeting.challenge = TextOf(NextFrame(link));
}

// Plays rank 0 up to its welcome, which it signs as `side`.
std::unique_ptr<Link> Welcome(const Descriptor& listener, const JobConfig& config,
                              Greeting::Side side) {
  pollfd watch{listener.get(), POLLIN, 0};
  poll(&watch, 1, 20000);
  auto link = std::make_unique<Link>(control::Accept(listener));
  const std::string hello = NextFrame(*link).substr(1);
  Reader reader(hello);
  const Greeting greeting = Greeting::Challenge(reader);
  link->Send(Message::kChallenge, greeting.challenge);
  NextFrame(*link);
  link->Send(Message::kWelcome, greeting.Sign(config, side));
  return link;
}

TEST(Admission, OnlyThoseWithTheTokenAreAdmitted) {
  const ReservedAddress address;
  InThreads(2, [&](int rank) {
    const JobConfig config = WithToken(rank, address.text, "secret");
    if (rank == 1) {
      EXPECT_ERROR(Job(WithToken(1, address.text, "")), kPeerFailed, "has no COLLECTIVE_TOKEN");
      EXPECT_ERROR(Job(WithToken(1, address.text, "guess")), kPeerFailed,
                   "another COLLECTIVE_TOKEN");

      // A proof that was overheard is of no use on another connection.
      Link first(ConnectWhenListening(address.text)), second(ConnectWhenListening(address.text));
      Greeting overheard = Greeting::Of(config), replayed = overheard;
      SayHello(first, overheard);
      SayHello(second, replayed);
      second.Send(Message::kProof, overheard.Sign(config, Greeting::Side::kWorker));
      EXPECT_EQ(KindOf(NextFrame(second)), Message::kRejected);
    }
    EXPECT_EQ(Job(config).Exchange("hi").size(), 2);
  });
}

TEST(Admission, AWorkerRefusesARankZeroThatOnlyEchoesItsProof) {
  const ReservedAddress address;
  const Descriptor listener = control::Listen(address.text);
  const JobConfig config = WithToken(1, address.text, "secret");
  InThreads(2, [&](int rank) {
    if (rank == 0) return void(NextFrame(*Welcome(listener, config, Greeting::Side::kWorker)));
    EXPECT_ERROR(Job{config}, kPeerFailed, "does not know this worker's COLLECTIVE_TOKEN");
  });
}

// Makes frames of every kind from well-formed fields with hostile values, then damages some.
class Fuzzer {
 public:
  explicit Fuzzer(int seed) : random_(seed) {}

  static int Trials() { return std::max(std::atoi(Environment("FUZZ_TRIALS").c_str()), 300); }

  std::string Frames(bool from_worker) {
    std::string bytes;
    for (int left = 1 + random_() % 8; left > 0; --left) {
      std::string frame = Frame(from_worker);
      if (OneIn(8)) frame[random_() % frame.size()] ^= 1 << random_() % 8;
      if (OneIn(16)) frame.resize(random_() % frame.size());
      bytes += Writer().Put<uint32_t>(OneIn(32) ? random_() : frame.size()).bytes() + frame;
    }
    return bytes;
  }

 private:
  bool OneIn(int count) { return random_() % count == 0; }
  int Small() { return OneIn(8) ? random_() : random_() % 4 - 1; }

  // A letter for each field: group id, text, int, long, byte, and lists of texts, ints, positions.
  // An Error is "ibit".
  std::string Frame(bool from_worker) {
    using Layouts = std::vector<std::pair<Message, const char*>>;
    static const Layouts kUp{
        {Message::kHello, "litlii"}, {Message::kProof, "t"},   {Message::kPart, "giit"},
        {Message::kWithdraw, "gib"}, {Message::kInquire, "g"}, {Message::kReport, "lP"},
        {Message::kGoodbye, "ibit"}, {Message::kTrace, "t"},   {Message::kTimeline, ""},
        {Message::kAbort, "glibit"}, {Message::kRetire, "gl"}};
    static const Layouts kDown{{Message::kWhole, "giT"},        {Message::kWithdrawn, "giI"},
                               {Message::kQuestion, "gl"},      {Message::kPositions, "gPb"},
                               {Message::kDeparture, "ibibit"}, {Message::kAbort, "glibit"},
                               {Message::kStart, "lt"},         {Message::kHeartbeat, ""},
                               {Message::kRetire, "gli"},       {Message::kCalledOff, "ibit"}};
    const Layouts& layouts = from_worker != OneIn(16) ? kUp : kDown;
    const auto [message, fields] = layouts[random_() % layouts.size()];
    Writer frame;
    frame.Put(message);
    for (const char field : std::string(fields)) {
      const size_t count = random_() % 4;
      if (field == 'g') frame.Put(std::string(OneIn(8) ? "other" : "workers"));
      if (field == 't') frame.Put(std::string(OneIn(8) ? 5000 : count, random_()));
      if (field == 'i') frame.Put(Small());
      if (field == 'l') frame.Put<int64_t>(Small());
      if (field == 'b') frame.Put<uint8_t>(Small());
      if (field == 'T') frame.Put(std::vector(count, std::string(random_() % 3, '.')));
      if (field == 'I') frame.Put(std::vector(count, Small()));
      if (field == 'P')
        frame.Put(std::vector(count, Position{Small(), uint32_t(Small()), 1, 0, 0, 0}));
    }
    return frame.bytes();
  }

  std::mt19937 random_;
};

void SendAndHangUp(int socket, const std::string& bytes) {
  send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  shutdown(socket, SHUT_WR);
}

// Whatever the other end sends, a worker gets an Error: it neither crashes nor waits.
void ExpectAnOrderlyEnd(const JobConfig& config) {
  try {
    const auto session = control::Session::Start(config, Wait(20));
    const Group group{"", "workers", {{0, "rank 0"}, {1, "rank 1"}}, config.rank, session};
    session->Locate(group);
    while (true) session->Round(group, "", Wait(20));
  } catch (const Error& error) {
    if (std::strstr(error.what(), "waited 20 s")) ADD_FAILURE() << error.what();
  }
}

TEST(Admission, FuzzTheCoordinator) {
  const ReservedAddress address;
  for (int seed = 0; seed < Fuzzer::Trials(); ++seed) {
    Fuzzer fuzzer(seed);
    InThreads(2, [&](int rank) {
      const JobConfig config = WithToken(rank, address.text, "secret");
      if (rank == 0) return ExpectAnOrderlyEnd(config);
      const Descriptor stranger = ConnectWhenListening(address.text);
      SendAndHangUp(stranger.get(), fuzzer.Frames(true));
      Link link(ConnectWhenListening(address.text));
      Greeting greeting = Greeting::Of(config);
      SayHello(link, greeting);
      link.Send(Message::kProof, greeting.Sign(config, Greeting::Side::kWorker));
      EXPECT_EQ(KindOf(NextFrame(link)), Message::kWelcome);
      link.Trust();
      SendAndHangUp(link.Watch().fd, fuzzer.Frames(true));
      while (!NextFrame(link).empty()) continue;
    });
  }
}

TEST(Admission, FuzzAWorker) {
  const ReservedAddress address;
  const Descriptor listener = control::Listen(address.text);
  const JobConfig config = WithToken(1, address.text, "secret");
  for (int seed = 0; seed < Fuzzer::Trials(); ++seed) {
    InThreads(2, [&](int rank) {
      if (rank == 1) return ExpectAnOrderlyEnd(config);
      const auto link = Welcome(listener, config, Greeting::Side::kCoordinator);
      link->Send(Message::kStart, 10.0, std::string());
      NextFrame(*link);
      if (seed % 2) {  // The worker is then in a round, and else in an inquiry.
        link->Send(Message::kPositions, std::string("workers"), std::vector<Position>(), true);
        NextFrame(*link);
      }
      SendAndHangUp(link->Watch().fd, Fuzzer(seed).Frames(false));
      while (!NextFrame(*link).empty()) continue;
    });
  }
}

}  // namespace
}  // namespace collective::testing

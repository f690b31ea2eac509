// How a UcxTransport comes to exist.
#include <map>

#include "native/ucx/ucx_transport.h"

namespace collective::ucx {

UcxTransport::Layout::Layout(const std::vector<int>& labels) {
  std::map<int, int> numbers;
  for (int label : labels) {
    const int node = numbers.emplace(label, numbers.size()).first->second;
    nodes.resize(numbers.size());
    place_of.push_back(nodes[node].size());
    nodes[node].push_back(node_of.size());
    node_of.push_back(node);
  }
  lanes = nodes[0].size();
  for (const auto& node : nodes) lanes = std::min<int>(lanes, node.size());
}

std::vector<int> UcxTransport::Layout::Across(int place) const {
  std::vector<int> ranks;
  for (const auto& node : nodes) ranks.push_back(node[place % node.size()]);
  return ranks;
}

UcxTransport::UcxTransport(const Group& group, const std::vector<int>& nodes,
                           const control::Interface& interface)
    : group_(group),
      layout_(nodes),
      interface_(interface),
      network_(group, interface),
      lane_(network_, layout_.Across(place()), group.rank) {}

std::vector<std::unique_ptr<UcxTransport>> UcxTransport::Connect(
    const std::vector<Group>& ranks, const std::vector<int>& nodes,
    const control::Interface& interface, const Bootstrap& bootstrap) {
  std::vector<std::unique_ptr<UcxTransport>> transports;
  Writer own_addresses;
  RunTogether(bootstrap, ranks[0].own(), [&] {
    own_addresses.Put<uint64_t>(ranks.size());
    for (const Group& group : ranks) {
      transports.emplace_back(new UcxTransport(group, nodes, interface));
      own_addresses.Put(transports.back()->network_.address());
    }
  });
  std::vector<std::string> addresses;
  for (const std::string& bytes : bootstrap(own_addresses.bytes())) {
    for (auto& address : Reader(bytes).GetVector<std::string>()) addresses.push_back(address);
  }

  // A participant's ranks are on several nodes only if it is the only participant.
  std::map<int, std::vector<UcxTransport*>> by_node;
  for (const auto& transport : transports) {
    transport->network_.SetAddresses(addresses);
    by_node[nodes[transport->group_.rank]].push_back(transport.get());
  }
  for (const auto& [_, neighbours] : by_node) ConnectNode(neighbours, bootstrap);
  return transports;
}

void UcxTransport::ConnectNode(const std::vector<UcxTransport*>& ranks,
                               const Bootstrap& bootstrap) {
  std::vector<Group> groups;
  for (const UcxTransport* each : ranks) {
    Group& local = groups.emplace_back(each->group_);
    local.rank = each->place();
    local.members.clear();
    for (int r : each->neighbours()) local.members.push_back(each->group_.members[r]);
  }
  // All nodes set up at once. Each hears its own first, and still hears of the others' errors.
  const std::string prefix = Writer().Put(ranks[0]->neighbours()[0]).bytes();
  const Bootstrap own_node_first = [&](const std::string& bytes) {
    std::vector<std::string> all = bootstrap(prefix + bytes);
    std::stable_partition(all.begin(), all.end(),
                          [&](const std::string& each) { return each.rfind(prefix, 0) == 0; });
    for (std::string& each : all) each.erase(0, prefix.size());
    return all;
  };
  auto made = shm::ShmTransport::Connect(groups, own_node_first);
  for (size_t i = 0; i < ranks.size(); ++i) {
    made[i]->WatchForFailure([&whole = ranks[i]->group_] {
      return whole.supervisor->FindFailure(whole, kLossGraceSeconds);
    });
    ranks[i]->node_ = std::move(made[i]);
  }
}

std::unique_ptr<Transport> UcxTransport::Subgroup(const Group& group, const Bootstrap& bootstrap,
                                                  const Wait&) {
  std::vector<int> nodes;
  for (const std::string& bytes : bootstrap(Writer().Put(neighbours()[0]).bytes()))
    nodes.push_back(Reader(bytes).Get<int>());
  return std::move(Connect({group}, nodes, interface_, bootstrap)[0]);
}

}  // namespace collective::ucx

#include "backends/cuda/device/tickets.hpp"

#include "backends/cuda/device/handles.hpp"

namespace smelt::backends::cuda {

std::shared_ptr<void> make_tickets(const Compilation& compilation, std::size_t further_nodes) {
  const std::size_t bytes = (compilation.ticket_holders.size() + further_nodes) * sizeof(std::uint32_t) *
                            static_cast<std::size_t>(compilation.tickets_of_node());
  if (bytes == 0) return nullptr;
  std::shared_ptr<void> tickets = allocate_device(bytes, "split-K");
  const Owned<CUstream> aside = make_stream();
  check(driver().fill(device_address(tickets.get()), 0, bytes, aside.get()), "fill memory");
  check(driver().stream_synchronize(aside.get()), "fill memory");
  return tickets;
}

}  // namespace smelt::backends::cuda

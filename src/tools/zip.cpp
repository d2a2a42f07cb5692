#include "tools/zip.hpp"

#include <zlib.h>

#include <algorithm>
#include <climits>
#include <initializer_list>

#include "base/file.hpp"
#include "tools/byte_reader.hpp"

namespace smelt::tools {
namespace {

constexpr std::string_view kLocalMark = "PK\x03\x04";
constexpr std::string_view kDirectoryMark = "PK\x01\x02";
constexpr std::string_view kEndMark = "PK\x05\x06";
constexpr std::string_view kEnd64Mark = "PK\x06\x06";
constexpr std::string_view kLocator64Mark = "PK\x06\x07";
/// In a 32-bit field: the value is in the entry's Zip64 record.
constexpr std::uint64_t kSeeZip64 = 0xffffffff;
constexpr std::uint64_t kZip64Version = 45;
constexpr std::uint64_t kBestDeflateRatio = 1032;

[[noreturn]] void fail_damaged() {
  fail(ErrorKind::File, "the archive is cut short or damaged; save or copy it again");
}

std::uint64_t checksum(std::string_view content) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(content.data()), content.size());
}

std::string inflated(std::string_view packed, std::uint64_t size) {
  if (size / kBestDeflateRatio > packed.size()) fail_damaged();
  std::string content(size, '\0');
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed.data()));
  stream.next_out = reinterpret_cast<Bytef*>(content.data());
  int status = Z_OK;
  while (status == Z_OK) {
    stream.avail_in = std::min<std::uint64_t>(packed.size() - stream.total_in, UINT_MAX);
    stream.avail_out = std::min<std::uint64_t>(size - stream.total_out, UINT_MAX);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  if (status != Z_STREAM_END) fail_damaged();
  return content;
}

/// The data of the Zip64 record among an entry's extra fields; empty if there is none.
ByteReader zip64_record(const ByteReader& extra) {
  for (std::uint64_t at = 0; extra.has(at, 4); at += 4 + extra.integer(at + 2, 2)) {
    if (extra.integer(at, 2) == 1) return {extra.bytes(at + 4, extra.integer(at + 2, 2))};
  }
  return {};
}

/// Reads the entry that the directory describes at `at`, and moves `at` to the next. Entries that claim more
/// bytes than the file has must overlap, which would let a small file unpack to any size.
ZipEntry parse_entry(const ByteReader& file, std::uint64_t& at, std::uint64_t& unclaimed_bytes) {
  const ByteReader record{file.bytes(at, 46)};
  if (!record.content.starts_with(kDirectoryMark)) fail_damaged();
  ZipEntry entry{.name = std::string(file.bytes(at + 46, record.integer(28, 2)))};
  const ByteReader extra{file.bytes(at + 46 + entry.name.size(), record.integer(30, 2))};
  at += 46 + entry.name.size() + extra.content.size() + record.integer(32, 2);

  std::uint64_t wide_fields = 0;
  const auto wide = [&](std::uint64_t offset) {
    const std::uint64_t value = record.integer(offset, 4);
    return value == kSeeZip64 ? zip64_record(extra).integer(8 * wide_fields++, 8) : value;
  };
  const std::uint64_t size = wide(24);
  const std::uint64_t packed_size = wide(20);
  const std::uint64_t local = wide(42);
  const ByteReader header{file.bytes(local, 30)};
  const std::string_view packed = file.bytes(local + 30 + header.integer(26, 2) + header.integer(28, 2), packed_size);
  if (packed_size > unclaimed_bytes) fail_damaged();
  unclaimed_bytes -= packed_size;
  const std::uint64_t method = record.integer(10, 2);
  if ((method != 0 && method != Z_DEFLATED) || (record.integer(8, 2) & 1) != 0) {
    fail(ErrorKind::File, "'{}' is encrypted or packed in an unknown way; save it with numpy.savez", entry.name);
  }
  entry.content = method == 0 ? std::string(packed) : inflated(packed, size);
  if (checksum(entry.content) != record.integer(16, 4)) fail_damaged();
  return entry;
}

struct Field {
  std::uint64_t value;
  int size;
};

std::string fields(std::initializer_list<Field> list) {
  std::string out;
  for (const Field& field : list) append_little_endian(out, field.value, field.size);
  return out;
}

/// The fields that an entry's two headers share.
std::string common_fields(const ZipEntry& entry) {
  if (entry.name.size() > 0xffff) fail(ErrorKind::Unsupported, "a name of {} bytes is too long", entry.name.size());
  constexpr std::uint64_t kUtf8Names = 0x800;
  constexpr std::uint64_t kEarliestDate = 0x21;
  return fields({{kZip64Version, 2}, {kUtf8Names, 2}, {0, 2}, {0, 2}, {kEarliestDate, 2}}) +
         fields({{checksum(entry.content), 4}, {kSeeZip64, 4}, {kSeeZip64, 4}, {entry.name.size(), 2}});
}

std::string ending(std::uint64_t count, std::uint64_t directory_size, std::uint64_t directory_offset) {
  std::string out(kEnd64Mark);
  out += fields({{44, 8}, {kZip64Version, 2}, {kZip64Version, 2}, {0, 8}, {count, 8}, {count, 8}});
  out += fields({{directory_size, 8}, {directory_offset, 8}});
  out.append(kLocator64Mark) += fields({{0, 4}, {directory_offset + directory_size, 8}, {1, 4}});
  out.append(kEndMark) += fields({{0, 4}, {0xffff, 2}, {0xffff, 2}, {kSeeZip64, 4}, {kSeeZip64, 4}, {0, 2}});
  return out;
}

}  // namespace

std::vector<ZipEntry> parse_zip(std::string_view content) {
  const ByteReader file{content};
  const std::size_t end = content.size() < 22 ? std::string_view::npos : content.rfind(kEndMark, content.size() - 22);
  if (end == std::string_view::npos) fail_damaged();
  std::uint64_t count = file.integer(end + 10, 2);
  std::uint64_t at = file.integer(end + 16, 4);
  if (end >= 20 && file.bytes(end - 20, 4) == kLocator64Mark) {
    const ByteReader end64{file.bytes(file.integer(end - 12, 8), 56)};
    count = end64.integer(32, 8);
    at = end64.integer(48, 8);
  }
  std::vector<ZipEntry> entries;
  std::uint64_t unclaimed_bytes = content.size();
  while (entries.size() < count) entries.push_back(parse_entry(file, at, unclaimed_bytes));
  return entries;
}

// Always Zip64, so that small and huge files take one path.
void write_zip(const std::filesystem::path& path, const std::vector<ZipEntry>& entries) {
  std::vector<std::string> headers(entries.size());
  std::vector<std::span<const std::byte>> parts;
  std::string directory;
  std::uint64_t offset = 0;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const ZipEntry& entry = entries[i];
    const std::string common = common_fields(entry);
    const std::string sizes = fields({{entry.content.size(), 8}, {entry.content.size(), 8}});
    headers[i].append(kLocalMark) += common + fields({{20, 2}}) + entry.name + fields({{1, 2}, {16, 2}}) + sizes;
    directory.append(kDirectoryMark) += fields({{kZip64Version, 2}}) + common;
    directory += fields({{28, 2}, {0, 6}, {0, 4}, {kSeeZip64, 4}}) + entry.name;
    directory += fields({{1, 2}, {24, 2}}) + sizes + fields({{offset, 8}});
    parts.push_back(std::as_bytes(std::span(headers[i])));
    parts.push_back(std::as_bytes(std::span(entry.content)));
    offset += headers[i].size() + entry.content.size();
  }
  // NumPy knows an archive by its first bytes, so an empty one must start with the plain end record.
  directory += entries.empty() ? std::string(kEndMark) + std::string(18, '\0')
                               : ending(entries.size(), directory.size(), offset);
  parts.push_back(std::as_bytes(std::span(directory)));
  write_file_atomically(path, parts);
}

}  // namespace smelt::tools

#pragma once

#include <protozero/pbf_reader.hpp>

#include <cstdint>
#include <string>
#include <vector>

// Protobuf fields with their wire types checked, which protozero only asserts.
namespace smelt::onnx::wire {

using Message = protozero::pbf_reader;
using Type = protozero::pbf_wire_type;

inline void expect(const Message& field, Type type) {
  if (field.wire_type() != type) throw protozero::unknown_pbf_wire_type_exception();
}

inline protozero::data_view bytes(Message& field) {
  expect(field, Type::length_delimited);
  return field.get_view();
}

inline Message message(Message& field) { return Message(bytes(field)); }
inline std::string text(Message& field) { return bytes(field).to_string(); }

inline std::int64_t integer(Message& field) {
  expect(field, Type::varint);
  return field.get_int64();
}

// A repeated number may arrive packed or one by one.

inline void append_integers(Message& field, std::vector<std::int64_t>& to) {
  if (field.wire_type() != Type::length_delimited) return to.push_back(integer(field));
  for (const std::int64_t value : field.get_packed_int64()) to.push_back(value);
}

/// Appends the bytes of floats (`fixed32`) or doubles (`fixed64`).
inline void append_fixed(Message& field, Type type, std::string& to) {
  if (field.wire_type() == Type::length_delimited) {
    to += text(field);
    return;
  }
  expect(field, type);
  const std::uint64_t bits = type == Type::fixed32 ? field.get_fixed32() : field.get_fixed64();
  for (int i = 0; i < (type == Type::fixed32 ? 4 : 8); ++i) to += static_cast<char>(bits >> (8 * i));
}

/// A StringStringEntryProto.
inline std::pair<std::string, std::string> entry(Message fields) {
  std::pair<std::string, std::string> pair;
  while (fields.next()) {
    switch (fields.tag()) {
      case 1: pair.first = text(fields); break;
      case 2: pair.second = text(fields); break;
      default: fields.skip();
    }
  }
  return pair;
}

}  // namespace smelt::onnx::wire

#pragma once

#include <locale>
#include <string>

// The program that Smelt runs in may set a locale in which "I" is not the capital of "i", and "1.5" is not a number.
namespace smelt {

constexpr char ascii_lower(char letter) {
  return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
}

inline std::string in_lower_case(std::string text) {
  for (char& letter : text) letter = ascii_lower(letter);
  return text;
}

/// The stream, reading numbers as C writes them.
template <class Stream>
Stream with_plain_numbers(Stream stream) {
  stream.imbue(std::locale::classic());
  return stream;
}

}  // namespace smelt

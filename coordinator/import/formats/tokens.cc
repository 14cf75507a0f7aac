#include "coordinator/import/formats/tokens.h"

#include <bit>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "coordinator/import/formats/lines.h"

namespace fedflock {
namespace {

// In the order of TensorFlow Federated's ids.
constexpr std::string_view kShakespeareAlphabet =
    "dhlptx@DHLPTX $(,048cgkoswCGKOSW[_#'/37;?bfjnrvzBFJNRVZ\"&*.26:\naeimquyAEIMQUY]!%)-159\r";

// How many bytes the UTF-8 character has that starts with this one.
size_t CharacterBytes(char first) {
  return std::clamp(std::countl_one(static_cast<uint8_t>(first)), 1, 4);
}

// The length of `text` without a last character that is unfinished.
size_t WholeCharacters(std::string_view text) {
  for (size_t back = 1; back <= std::min<size_t>(3, text.size()); ++back) {
    if (CharacterBytes(text[text.size() - back]) > back) return text.size() - back;
  }
  return text.size();
}

auto Words(std::string_view text) {
  return absl::StrSplit(text, absl::ByAsciiWhitespace(), absl::SkipEmpty());
}

absl::Status CheckIsText(std::string_view text) {
  if (!text.contains('\0')) return absl::OkStatus();
  return BadInput("expected text, found a zero byte");
}

}  // namespace

absl::StatusOr<TextEncoder> TextEncoder::Create(
    const pb::Text& keys, const std::optional<std::vector<std::string>>& words) {
  TextEncoder encoder;
  encoder.by_words_ = keys.has_words();
  if (keys.has_words()) {
    encoder.length_ = keys.words().length();
    encoder.counts_words_ = !words;
    for (const std::string& word : words.value_or(std::vector<std::string>())) {
      if (!encoder.ids_.emplace(word, ++encoder.known_).second) {
        return BadInput("data.text.vocabulary_file: expected each word once, found ", Quoted(word),
                        " again");
      }
    }
    return encoder;
  }
  encoder.length_ = keys.characters().length();
  std::string_view alphabet = kShakespeareAlphabet;
  if (keys.characters().has_alphabet()) alphabet = keys.characters().alphabet();
  if (alphabet.empty()) return BadInput("data.text.alphabet: expected characters, found none");
  while (!alphabet.empty()) {
    const std::string_view character = alphabet.substr(0, CharacterBytes(alphabet[0]));
    int32_t& id = character.size() == 1 ? encoder.byte_ids_[static_cast<uint8_t>(character[0])]
                                        : encoder.ids_[character];
    if (id != 0) {
      return BadInput("data.text.alphabet: expected each character once, found ", Quoted(character),
                      " again");
    }
    id = ++encoder.known_;
    alphabet.remove_prefix(character.size());
  }
  return encoder;
}

void TextEncoder::Tokenize(std::string_view text) {
  used_ = true;
  const auto add = [&](int32_t id) {
    pending_.push_back(static_cast<float>(id == 0 ? unknown() : id));
  };
  if (by_words_) {
    for (const std::string_view word : Words(text)) {
      if (counts_words_) ++counts_[word];
      const auto found = ids_.find(word);
      add(found == ids_.end() ? 0 : found->second);
    }
    return;
  }
  while (!text.empty()) {
    const size_t size = CharacterBytes(text[0]);
    const auto wide = size > 1 ? ids_.find(text.substr(0, size)) : ids_.end();
    // Each byte of an unknown character is a token, as in TensorFlow Federated.
    add(wide == ids_.end() ? byte_ids_[static_cast<uint8_t>(text[0])] : wide->second);
    text.remove_prefix(wide == ids_.end() ? 1 : wide->first.size());
  }
}

absl::Status TextEncoder::AddFeatures(absl::Span<const float> ids, RowWriter& rows) const {
  if (end() > UINT8_MAX) return rows.AddFeatures({length_}, ids);
  return rows.AddFeatures({length_}, std::vector<uint8_t>(ids.begin(), ids.end()), 1);
}

absl::Status TextEncoder::AddLabelled(std::string_view text, RowWriter& rows) {
  pending_.clear();
  Tokenize(text);
  shortened_ += std::ssize(pending_) > length_ ? 1 : 0;
  pending_.resize(length_);
  return AddFeatures(pending_, rows);
}

absl::Status TextEncoder::AddSnippet(std::string_view text, RowWriter& rows, bool is_last_part) {
  const int64_t cut = length_ + 1;
  if (!in_snippet_) pending_ = {static_cast<float>(start())};
  in_snippet_ = !is_last_part;
  Tokenize(text);
  if (is_last_part) {
    shortened_ += by_words_ && std::ssize(pending_) > cut ? 1 : 0;
    pending_.push_back(static_cast<float>(end()));
    pending_.resize(by_words_ ? cut : RoundUp(std::ssize(pending_), cut));
  }
  absl::Span<const float> rest = pending_;
  for (; std::ssize(rest) >= cut; rest.remove_prefix(cut)) {
    RETURN_IF_ERROR(AddFeatures(rest.first(length_), rows));
    RETURN_IF_ERROR(rows.AddTargets(rest.subspan(1, length_), length_));
  }
  pending_.erase(pending_.begin(), pending_.end() - std::ssize(rest));
  return absl::OkStatus();
}

std::optional<int32_t> TextEncoder::CharacterId(std::string_view text) const {
  if (by_words_ || !used_ || text.empty() || text.size() != CharacterBytes(text[0])) {
    return std::nullopt;
  }
  const auto wide = ids_.find(text);
  const int32_t id = wide == ids_.end() ? byte_ids_[static_cast<uint8_t>(text[0])] : wide->second;
  return id == 0 ? unknown() : id;
}

std::vector<std::string> TextEncoder::CommonestWords(int64_t count) const {
  std::vector<std::pair<int64_t, std::string_view>> ranked;
  for (const auto& [word, uses] : counts_) ranked.emplace_back(-uses, word);
  std::ranges::sort(ranked);
  ranked.resize(std::min(count, std::ssize(ranked)));
  std::vector<std::string> words;
  words.reserve(ranked.size());
  for (const auto& entry : ranked) words.emplace_back(entry.second);
  return words;
}

absl::StatusOr<std::vector<std::string>> ReadWordList(ByteStream& file, int64_t count) {
  std::vector<std::string> words;
  RETURN_IF_ERROR(ForEachLine(file, [&](std::string_view line) {
    const auto parts = Words(line);
    if (std::ssize(words) < count && parts.begin() != parts.end())
      words.emplace_back(*parts.begin());
    return CheckIsText(line);
  }));
  if (words.empty()) return BadInput("expected a word on each line, found none");
  return words;
}

absl::Status ReadPlainText(ByteStream& file, TextEncoder& encoder, RowWriter& rows) {
  if (encoder.by_words()) {
    return ForEachLine(file, [&](std::string_view line) {
      RETURN_IF_ERROR(CheckIsText(line));
      if (absl::StripAsciiWhitespace(line).empty()) return absl::OkStatus();
      return encoder.AddSnippet(line, rows);
    });
  }
  std::string unread;
  bool at_start = true;
  RETURN_IF_ERROR(file.ForEachPiece([&](std::string_view piece) {
    RETURN_IF_ERROR(CheckIsText(piece));
    unread += piece;
    const size_t size = WholeCharacters(unread);
    std::string_view part(unread.data(), size);
    if (size > 0 && std::exchange(at_start, false)) absl::ConsumePrefix(&part, kUtf8Mark);
    RETURN_IF_ERROR(encoder.AddSnippet(part, rows, /*is_last_part=*/false));
    unread.erase(0, size);
    return absl::OkStatus();
  }));
  return encoder.AddSnippet(unread, rows);
}

}  // namespace fedflock

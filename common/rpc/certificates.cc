#include "common/rpc/certificates.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <memory>
#include <vector>

#include "absl/strings/str_replace.h"

namespace fedflock {
namespace {

template <auto kFree>
struct Freeing {
  void operator()(auto* object) const { kFree(object); }
};
using Bio = std::unique_ptr<BIO, Freeing<BIO_free>>;
using Key = std::unique_ptr<EVP_PKEY, Freeing<EVP_PKEY_free>>;
using Certificate = std::unique_ptr<X509, Freeing<X509_free>>;

Bio Reading(const std::string& text) {
  return Bio(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

template <typename Write>
std::string Written(Write write) {
  const Bio bio(BIO_new(BIO_s_mem()));
  write(bio.get());
  char* text = nullptr;
  const auto size = static_cast<size_t>(BIO_get_mem_data(bio.get(), &text));
  return {text, size};
}

std::vector<Certificate> ParseCertificates(const std::string& text) {
  const Bio bio = Reading(text);
  std::vector<Certificate> all;
  while (X509* next = PEM_read_bio_X509(bio.get(), nullptr, nullptr, nullptr))
    all.emplace_back(next);
  return all;
}

std::string TextOf(const ASN1_STRING* text) {
  return {reinterpret_cast<const char*>(ASN1_STRING_get0_data(text)),
          static_cast<size_t>(ASN1_STRING_length(text))};
}

}  // namespace

absl::StatusOr<TlsIdentity> MakeTlsIdentity() {
  const Key key(EVP_EC_gen("P-256"));
  const Certificate certificate(X509_new());
  X509* own = certificate.get();
  X509_NAME* name = X509_get_subject_name(own);
  const std::unique_ptr<X509_EXTENSION, Freeing<X509_EXTENSION_free>> host(
      X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name, "DNS:fedflock"));
  // It is good at any date, so that neither a wrong clock nor its age stops a service.
  const bool made = key != nullptr && X509_set_version(own, X509_VERSION_3) > 0 &&
                    ASN1_INTEGER_set(X509_get_serialNumber(own), 1) > 0 &&
                    ASN1_TIME_set_string_X509(X509_getm_notBefore(own), "19700101000000Z") > 0 &&
                    ASN1_TIME_set_string_X509(X509_getm_notAfter(own), "99991231235959Z") > 0 &&
                    X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC,
                                               reinterpret_cast<const unsigned char*>("fedflock"),
                                               -1, -1, 0) > 0 &&
                    X509_set_issuer_name(own, name) > 0 && X509_set_pubkey(own, key.get()) > 0 &&
                    X509_add_ext(own, host.get(), -1) > 0 &&
                    X509_sign(own, key.get(), EVP_sha256()) > 0;
  if (!made) return absl::InternalError("OpenSSL could not make a certificate");
  return TlsIdentity{
      Written([&](BIO* out) { PEM_write_bio_X509(out, own); }), Written([&](BIO* out) {
        PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
      })};
}

absl::Status CheckTlsIdentity(const TlsIdentity& identity) {
  const std::vector<Certificate> chain = ParseCertificates(identity.certificates);
  if (chain.empty()) return BadInput("expected a certificate in PEM, found none");
  // The certificates go to every client.
  if (identity.certificates.contains("PRIVATE KEY"))
    return BadInput("expected only certificates in their file, found a private key too");
  // Without this, OpenSSL would ask on the terminal.
  const auto no_password = [](char*, int, int, void*) { return -1; };
  const Key key(
      PEM_read_bio_PrivateKey(Reading(identity.key).get(), nullptr, no_password, nullptr));
  if (key == nullptr) return BadInput("expected a private key in PEM with no password, found none");
  if (X509_check_private_key(chain[0].get(), key.get()) != 1)
    return BadInput("expected the key of the first certificate, found another");

  const std::unique_ptr<X509_STORE, Freeing<X509_STORE_free>> trusted(X509_STORE_new());
  for (const Certificate& certificate : chain)
    X509_STORE_add_cert(trusted.get(), certificate.get());
  const std::unique_ptr<X509_STORE_CTX, Freeing<X509_STORE_CTX_free>> check(X509_STORE_CTX_new());
  X509_STORE_CTX_init(check.get(), trusted.get(), chain[0].get(), nullptr);
  if (X509_verify_cert(check.get()) == 1) return absl::OkStatus();
  return BadInput(
      "expected a valid certificate, followed by those of its authorities up to the root, found: ",
      X509_verify_cert_error_string(X509_STORE_CTX_get_error(check.get())));
}

std::string ServerNameOf(const std::string& certificates) {
  const std::vector<Certificate> chain = ParseCertificates(certificates);
  if (chain.empty()) return "";
  const std::unique_ptr<GENERAL_NAMES, Freeing<GENERAL_NAMES_free>> names(
      static_cast<GENERAL_NAMES*>(
          X509_get_ext_d2i(chain[0].get(), NID_subject_alt_name, nullptr, nullptr)));
  for (int i = 0; i < sk_GENERAL_NAME_num(names.get()); ++i) {
    const GENERAL_NAME* name = sk_GENERAL_NAME_value(names.get(), i);
    if (name->type == GEN_DNS) return absl::StrReplaceAll(TextOf(name->d.dNSName), {{"*", "any"}});
  }
  // A certificate for addresses alone is checked against the one that the client uses.
  if (names != nullptr) return "";
  const X509_NAME* subject = X509_get_subject_name(chain[0].get());
  const int place = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
  return place < 0 ? "" : TextOf(X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, place)));
}

}  // namespace fedflock

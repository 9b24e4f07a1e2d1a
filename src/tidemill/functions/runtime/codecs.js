// Checksums and base64.

import { EventingError } from "./errors.js";
import { jsonOf, utf8 } from "./values.js";

// CRC-64/GO-ISO in 32-bit halves. Its polynomial is so sparse that only the table's high halves are not zero.
const CRC_TABLE = Uint32Array.from({ length: 256 }, (_, byte) => {
  let crc = BigInt(byte);
  for (let bit = 0; bit < 8; bit++) crc = crc & 1n ? (crc >> 1n) ^ 0xd800000000000000n : crc >> 1n;
  return Number(crc >> 32n);
});

function bytesOf(value, quoteStrings) {
  if (value instanceof ArrayBuffer) return new Uint8Array(value);
  const text = utf8(typeof value === "string" && !quoteStrings ? value : jsonOf(value));
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}

/** What has no JSON text counts as the word that JSON.stringify's result prints as. */
function checksumOf(value, quoteStrings) {
  const hasText = !["undefined", "function", "symbol"].includes(typeof value);
  return checksum(hasText ? bytesOf(value, quoteStrings) : bytesOf("undefined", false));
}

function checksum(bytes) {
  let high = -1, low = -1;
  for (let index = 0; index < bytes.length; index++) {
    const entry = CRC_TABLE[(low ^ bytes[index]) & 255];
    low = (low >>> 8) | (high << 24);
    high = (high >>> 8) ^ entry;
  }
  return [high, low].map((half) => (~half >>> 0).toString(16).padStart(8, "0")).join("");
}

function decoding(convert) {
  return (text) => {
    try {
      return convert(Uint8Array.fromBase64(text));
    } catch {
      throw new EventingError("Invalid input");
    }
  };
}

function encodingFloats(Floats) {
  return (numbers) => {
    if (!Array.isArray(numbers) || numbers.some((number) => typeof number !== "number")) {
      throw new EventingError("Invalid input");
    }
    return new Uint8Array(Floats.from(numbers).buffer).toBase64();
  };
}

const decodingFloats = (Floats) => decoding((bytes) => Array.from(new Floats(bytes.slice().buffer)));

export const codecs = {
  crc64: (value) => checksumOf(value, true),
  crc_64_go_iso: (value) => checksumOf(value, false),
  base64Encode: (value) => bytesOf(value, false).toBase64(),
  base64Decode: decoding((bytes) => decodeURIComponent(bytes.toHex().replace(/../g, "%$&"))),
  base64Float32ArrayEncode: encodingFloats(Float32Array),
  base64Float32ArrayDecode: decodingFloats(Float32Array),
  base64Float64ArrayEncode: encodingFloats(Float64Array),
  base64Float64ArrayDecode: decodingFloats(Float64Array),
};

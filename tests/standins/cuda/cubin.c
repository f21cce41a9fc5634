/* Reads the architecture of a cubin, its variables, and the parameters of its kernels. */
#include <elf.h>
#include <string.h>

#include "kernels.h"

/* An image in a program need not be aligned, so its headers are copied out. */
static Elf64_Ehdr header_of(const char *cubin) {
  Elf64_Ehdr header;
  memcpy(&header, cubin, sizeof header);
  return header;
}

static Elf64_Shdr section_at(const char *cubin, size_t index) {
  Elf64_Shdr section;
  memcpy(&section, cubin + header_of(cubin).e_shoff + index * sizeof section, sizeof section);
  return section;
}

static bool find_section(const char *cubin, const char *prefix, const char *name,
                         Elf64_Shdr *section) {
  Elf64_Ehdr header = header_of(cubin);
  const char *names = cubin + section_at(cubin, header.e_shstrndx).sh_offset;
  for (size_t i = 0; i < header.e_shnum; i++) {
    *section = section_at(cubin, i);
    const char *found = names + section->sh_name;
    if (strncmp(found, prefix, strlen(prefix)) == 0 && strcmp(found + strlen(prefix), name) == 0)
      return true;
  }
  return false;
}

CUresult check_cubin(const char *cubin) {
  Elf64_Ehdr header = header_of(cubin);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_CUDA)
    return MISUSE(INVALID_IMAGE, "the ELF file is not a cubin");
  int architecture = header.e_flags >> (header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff;
  /* Machine code serves only the later devices of its own generation. */
  if (architecture / 10 != model.architecture / 10 || architecture > model.architecture)
    return MISUSE(NO_BINARY_FOR_GPU, "the cubin is for sm_%d, and the device is sm_%d",
                  architecture, model.architecture);
  return CUDA_SUCCESS;
}

size_t cubin_bytes(const char *cubin) {
  Elf64_Ehdr header = header_of(cubin);
  size_t bytes = header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr);
  for (size_t i = 0; i < header.e_shnum; i++) {
    Elf64_Shdr section = section_at(cubin, i);
    if (section.sh_type != SHT_NOBITS && section.sh_offset + section.sh_size > bytes)
      bytes = section.sh_offset + section.sh_size;
  }
  return bytes;
}

/* A kernel's .nv.info section is a row of these. With FORMAT_SIZED, `value` more bytes follow. */
struct record {
  uint8_t format, attribute;
  uint16_t value;
};

enum { FORMAT_SIZED = 4, ATTRIBUTE_KPARAM_INFO = 0x17 };

struct parameter_record {
  uint32_t index;
  uint16_t ordinal, offset;
  uint32_t flags : 18, bytes : 14;
};

static void place_parameter(const char *bytes, struct signature *signature) {
  struct parameter_record parameter;
  memcpy(&parameter, bytes, sizeof parameter);
  set_parameter(signature, parameter.ordinal, parameter.offset, parameter.bytes);
}

bool read_cubin_signature(const char *cubin, const char *name, struct signature *signature) {
  Elf64_Shdr section;
  if (!find_section(cubin, ".nv.info.", name, &section)) return false;
  struct record record;
  for (size_t done = 0; done + sizeof record <= section.sh_size; done += sizeof record) {
    const char *at = cubin + section.sh_offset + done;
    memcpy(&record, at, sizeof record);
    if (record.format != FORMAT_SIZED) continue;
    if (record.attribute == ATTRIBUTE_KPARAM_INFO) place_parameter(at + sizeof record, signature);
    done += record.value;
  }
  return true;
}

bool find_cubin_variable(const char *cubin, const char *name, size_t *bytes, const char **initial) {
  Elf64_Shdr table;
  if (!find_section(cubin, ".symtab", "", &table)) return false;
  const char *names = cubin + section_at(cubin, table.sh_link).sh_offset;
  Elf64_Sym symbol;
  for (size_t done = 0; done < table.sh_size; done += sizeof symbol) {
    memcpy(&symbol, cubin + table.sh_offset + done, sizeof symbol);
    if (strcmp(names + symbol.st_name, name) != 0 || ELF64_ST_TYPE(symbol.st_info) == STT_FUNC ||
        !symbol.st_size || symbol.st_shndx == SHN_UNDEF || symbol.st_shndx >= SHN_LORESERVE)
      continue;
    Elf64_Shdr section = section_at(cubin, symbol.st_shndx);
    *bytes = symbol.st_size;
    *initial = section.sh_type == SHT_NOBITS ? NULL : cubin + section.sh_offset + symbol.st_value;
    return true;
  }
  return false;
}

# Finds libraries by a header and a file. Their own package files differ between Debian, conda-forge and Homebrew, or
# are missing: Debian's for libzip fails unless three unrelated tools are installed.

# find_plain_library(NAME HEADER [LIBRARY]) defines the target plain::NAME.
function(find_plain_library name header)
  find_path(${name}_INCLUDE_DIR ${header} REQUIRED)
  add_library(plain::${name} INTERFACE IMPORTED)
  target_include_directories(plain::${name} INTERFACE "${${name}_INCLUDE_DIR}")
  if(ARGN)
    find_library(${name}_LIBRARY ${ARGN} REQUIRED)
    target_link_libraries(plain::${name} INTERFACE "${${name}_LIBRARY}")
  endif()
endfunction()

find_plain_library(edit histedit.h edit)
find_plain_library(exif libexif/exif-data.h exif)
find_plain_library(fast_float fast_float/fast_float.h)
find_plain_library(heif libheif/heif.h heif)
find_plain_library(jpeg jpeglib.h jpeg)
find_plain_library(pcre2 pcre2.h pcre2-8)
find_plain_library(png png.h png)
find_plain_library(sndfile sndfile.h sndfile)
find_plain_library(soxr soxr.h soxr)
find_plain_library(tiff tiffio.h tiff)
find_plain_library(utf8proc utf8proc.h utf8proc)
find_plain_library(webp webp/decode.h webp)
find_plain_library(webpdemux webp/demux.h webpdemux)
find_plain_library(xxhash xxhash.h)
find_plain_library(zip zip.h zip)

# This repository is its own tap: brew tap USER/mpsrun URL, then brew install --HEAD USER/mpsrun/mpsrun.
class Mpsrun < Formula
  desc "Runs saved PyTorch models on Apple GPUs, and checks them against the CPU"
  head "file://#{Pathname(__dir__).parent}", using: :git, branch: "main"

  depends_on "cli11" => :build
  depends_on "cmake" => :build
  depends_on "fast_float" => :build
  depends_on "ninja" => :build
  depends_on "nlohmann-json" => :build
  depends_on "uv" => :build
  depends_on arch: :arm64
  depends_on "jpeg-turbo"
  depends_on "libexif"
  depends_on "libheif"
  depends_on "libpng"
  depends_on "libsndfile"
  depends_on "libsoxr"
  depends_on "libtiff"
  depends_on "libzip"
  depends_on macos: :sonoma
  depends_on "pcre2"
  depends_on "pytorch"
  depends_on "spdlog"
  depends_on "utf8proc"
  depends_on "webp"
  depends_on "xxhash"

  uses_from_macos "libedit"

  # Libraries of operators find the empty libtorch_python by its name under @rpath.
  preserve_rpath

  def install
    python = Formula["pytorch"].opt_libexec/"bin/python"
    # Homebrew's own MLX follows each release, and mpsrun is built for one. The installed tree gets a copy.
    system "uv", "pip", "install", "--no-cache", "--no-deps", "--python", python, "--target", "wheel",
           "--requirements", "scripts/requirements-mlx.txt"
    system "cmake", "-S", ".", "-B", "build", "-G", "Ninja", "-DMPSRUN_PYTHON=#{python}",
           "-DMPSRUN_MLX=#{buildpath}/wheel/mlx", *std_cmake_args
    system "cmake", "--build", "build"
    system "cmake", "--install", "build"
    pkgshare.install "models/digits.pt2", "models/seven.npy", "models/seven.expected.npz"
  end

  test do
    %w[libtorch mlx].each do |engine|
      system bin/"mpsrun", pkgshare/"digits.pt2", "-i", pkgshare/"seven.npy",
             "--expect", pkgshare/"seven.expected.npz", "--device", "mps-emulated", "--engine", engine
    end
  end
end

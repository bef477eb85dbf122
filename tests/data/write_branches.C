// Writes branches.root, which has the kinds of branches that uproot cannot write: root -l -b -q write_branches.C
#include <string>
#include <vector>

struct Vertex {
    double z;
    int track_count;
};

struct Candidate {
    float pt;
    Vertex vertex;
    std::vector<float> hits;
};

void write_branches() {
    TFile file("branches.root", "RECREATE");
    TTree tree("Events", "");
    struct { float x; int layer; float covariance[2]; } position;
    Candidate muon, electron;
    TLorentzVector momentum;
    std::string trigger;
    double energy;
    tree.Branch("energy", &energy);
    tree.Branch("position", &position, "x/F:layer/I:covariance[2]/F");
    tree.Branch("muon", &muon, 32000, 99);
    tree.Branch("electron.", &electron, 32000, 99);
    tree.Branch("momentum", &momentum, 32000, 0);
    tree.Branch("trigger", &trigger);
    for (int index = 0; index < 5; ++index) {
        energy = 10 * index;
        position = {index + 0.5f, index, {1, 2}};
        muon = {20.f + index, {-1. * index, 2 * index}, std::vector<float>(index % 3, index)};
        electron = {30.f + index, {0.25 * index, 3 * index}, {}};
        momentum.SetXYZT(index, 0, 0, 5);
        trigger = index % 2 ? "muon" : "jet";
        tree.Fill();
    }
    tree.Write();
}
